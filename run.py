"""The command line from a checkout; installed, the same command is `msd`."""

from harness.cli import main

if __name__ == "__main__":
    raise SystemExit(main())

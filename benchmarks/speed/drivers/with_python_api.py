"""The harness through its Python API. The arguments are the model's and the run's options, as JSON."""

import json
import sys

import harness

model, options = map(json.loads, sys.argv[1:])
(run,) = harness.evaluate(models=harness.ModelConfig(**model), **options)
sys.exit(not run.complete)

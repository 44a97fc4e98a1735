"""What peers.py and scaling.py share."""

"""Converts the parser state to a verdict. `decision.py` holds all of the safety argument."""

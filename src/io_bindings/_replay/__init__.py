"""Imports the files that `sse-machine replay` reads, and validates the responses in them."""

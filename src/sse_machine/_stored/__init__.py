"""Responses that were saved to a file, read back so that they can be validated again."""

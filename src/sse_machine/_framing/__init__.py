"""Splits a body into frames. A framing knows nothing about models."""

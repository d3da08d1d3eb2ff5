"""The plain values that every layer shares. Nothing here imports another layer."""

"""`sse-machine run`: starts a command, and routes its model calls through the proxy or the guard.

Each Python descendant imports this package at start-up, so it imports nothing itself.
"""

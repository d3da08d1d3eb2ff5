"""What the client of the guard, the proxy or a `Relay` receives, and when."""

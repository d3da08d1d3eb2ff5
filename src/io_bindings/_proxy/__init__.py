"""The proxy's ASGI side. It moves bytes; its rules are in `sse_machine._proxy`."""

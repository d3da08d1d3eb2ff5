"""The pure half of `sse-machine proxy`: where a request goes, and what its client is sent.

What is released is decided by the downstream and the validator, as under the guard. Nothing here
parses a response body. (`_transport/proxies.py` is about forward proxies, for outgoing requests.)
"""

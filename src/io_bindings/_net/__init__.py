"""Sockets, TLS, waiting and the connection pool. This package performs I/O and makes
no decisions."""

"""The HTTP/1.1 and HTTP/2 connections. They do no I/O, and detect how a body ends."""

"""The two blocking lookups that a connection needs: DNS resolution and loading the trust store.

Each runs in a thread that concurrent calls share. A thousand calls to one host therefore start one
thread, and the resolver opens one descriptor.
"""

import os
import socket
import ssl
from collections.abc import Callable, Hashable
from typing import Any

from .._waiting import Pending, start_in_thread


class Lookups:
    """Belongs to one client. Without an `ssl_context`, the system's is loaded on first use."""

    def __init__(self, ssl_context: ssl.SSLContext | None = None) -> None:
        self._is_context_given = ssl_context is not None
        self._context = ssl_context
        self._in_flight: dict[Hashable, Pending[Any]] = {}

    def addresses(self, host: str, port: int) -> Pending[list[Any]]:
        def look_up(flags: int = 0) -> list[Any]:
            return socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=flags)

        try:
            return _create_done_result(look_up(socket.AI_NUMERICHOST))
        except socket.gaierror:
            return self._run_shared((host, port), look_up)

    def ssl_context(self) -> Pending[ssl.SSLContext]:
        context = self._context
        return (
            _create_done_result(context)
            if context
            else self._run_shared("trust store", self._load_context)
        )

    def lacks_trust_store(self) -> bool:
        """Whether a certificate may have been refused because a variable names a missing path.

        OpenSSL silently ignores such a path. That is no error in itself, since the other variable's
        path may hold the certificate.
        """
        paths = filter(None, os.environ.get("SSL_CERT_DIR", "").split(os.pathsep))
        configured_paths = filter(None, (os.environ.get("SSL_CERT_FILE"), *paths))
        if self._is_context_given or all(map(os.path.exists, configured_paths)):
            return False
        self._context = None  # so that the next call reloads it, if the file exists by then
        return True

    def _load_context(self) -> ssl.SSLContext:
        # With no descriptor left, OpenSSL silently loads nothing. This raises instead.
        os.close(os.open(os.devnull, os.O_RDONLY))
        context = self._context = ssl.create_default_context()
        return context

    def _run_shared[T](self, subject: Hashable, work: Callable[[], T]) -> Pending[T]:
        key = (os.getpid(), subject)  # a forked child does not have its parent's threads
        pending = self._in_flight.get(key)
        if pending is None or pending.done:
            pending = self._in_flight[key] = start_in_thread(work, allow_inline=True)
            pending.add_done_callback(lambda: self._in_flight.pop(key, None))
        return pending


def _create_done_result[T](value: T) -> Pending[T]:
    pending: Pending[T] = Pending()
    pending.set_result(value)
    return pending

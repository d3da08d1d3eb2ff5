"""Idle connections, shared by a client's threads or tasks. The exchange decides which are still
usable.

Each connection has one owner at a time: whoever removes it from the list. That is a single atomic
step, so the pool needs no lock, which a fork could have copied while another thread held it.
"""

import os
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass

from sse_machine._transport.commands import Idle

from .connection import SocketConnection

_MAX_IDLE_CONNECTIONS = 100


@dataclass(slots=True, eq=False)
class _Entry:
    key: Hashable
    connection: SocketConnection
    idle: Idle


class Pool:
    def __init__(self) -> None:
        self._entries: list[_Entry] = []  # oldest first
        self.closed = False

    def take(self, key: Hashable) -> tuple[SocketConnection, Idle] | None:
        process_key = (os.getpid(), key)  # a forked child must not read from its parent's sockets
        for entry in self._entries[::-1]:
            if entry.key == process_key and self._remove(entry):
                return entry.connection, entry.idle
        return None

    def put(self, key: Hashable, connection: SocketConnection, idle: Idle) -> None:
        older = self._entries[:1]
        self._entries.append(_Entry((os.getpid(), key), connection, idle))
        if older or self.closed:
            self._trim()
        if older and older[0].idle.expiry <= idle.since:
            self.reap(idle.since)

    def reap(self, now: float) -> None:
        """Close the connections that have been idle for too long to be used again."""
        for entry in self._entries[:]:
            if entry.idle.expiry <= now and self._remove(entry):
                entry.connection.close()

    def close(self) -> None:
        self.closed = True
        self._trim()

    def _remove(self, entry: _Entry) -> bool:
        try:
            self._entries.remove(entry)
        except ValueError:  # another thread has just taken it
            return False
        return True

    def _trim(self) -> None:
        with suppress(IndexError):  # another thread has taken the last one
            while len(self._entries) > (0 if self.closed else _MAX_IDLE_CONNECTIONS):
                self._entries.pop(0).connection.close()

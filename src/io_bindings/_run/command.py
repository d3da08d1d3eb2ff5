"""Starts a command under a supervisor, so that no descendant outlives it or this process."""

import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, Self

from . import supervisor
from .state import STATE_VARIABLE


class Command:
    """Raises `OSError` if it cannot start. No shell sees `arguments`.

    Without `output`, the command has this process's terminal, process group and descriptors.
    With it, the command is in a session of its own, has no input, and writes there.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        *,
        grace_seconds: float,
        output: IO[bytes] | None = None,
    ) -> None:
        self._channel, remote = socket.socketpair()
        with remote:
            remote.set_inheritable(True)
            self._supervisor = subprocess.Popen(
                [sys.executable, "-P", supervisor.__file__, str(remote.fileno())],
                env=os.environ | {STATE_VARIABLE: ""},
                stdin=subprocess.DEVNULL if output else None,
                stdout=output,
                stderr=output,
                close_fds=False,
                start_new_session=output is not None,
            )
        self._replies = self._channel.makefile("rb")
        request = json.dumps([list(arguments), dict(environment), grace_seconds])
        self._channel.sendall(f"{request}\n".encode())
        if (error_number := int(self._replies.readline() or 0)) != 0:
            self.close()
            raise OSError(error_number, os.strerror(error_number), arguments[0])

    def forward_signal(self, number: int) -> None:
        with suppress(OSError):
            self._channel.sendall(b"%d\n" % number)

    def wait(self, timeout: float | None = None) -> int:
        """Return the exit status as `subprocess` does, or raise its `TimeoutExpired`."""
        self._supervisor.wait(timeout)
        with suppress(OSError, ValueError):
            return int(self._replies.readline())
        return -signal.SIGKILL  # the supervisor was killed

    def close(self) -> None:
        """End the command and its descendants, and wait until they have exited."""
        self._replies.close()
        self._channel.close()
        self._supervisor.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

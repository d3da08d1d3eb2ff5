"""The parent process of a command. It ends every descendant when the command or its owner ends.

The owner cannot do that after SIGKILL, so this is a separate process, which sees EOF on a socket.
It runs as a script, and imports nothing of the package, since the command waits for its start-up.

Each message is one line. The owner sends a JSON request, and then each signal that it receives.
The supervisor replies with 0 or the `errno` of the failed start, and later with the exit status.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any
lazy import ctypes

lazy import psutil

FORWARDED_SIGNALS = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGWINCH")
_PR_SET_CHILD_SUBREAPER = 36
_GROUP_SIGNAL_WINDOW_SECONDS = 0.05
_MAX_KILL_ROUNDS = 10


def adopt_orphans() -> None:
    """Make a descendant whose parent exits a child of this process. Only Linux can."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_descendants(grace_seconds: float) -> None:
    """Send SIGTERM, and SIGKILL after `grace_seconds`. A descendant may fork meanwhile."""
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return
    rounds = [(signal.SIGTERM, grace_seconds), *[(signal.SIGKILL, 0.5)] * _MAX_KILL_ROUNDS]
    for number, timeout in rounds:
        if not (descendants := psutil.Process().children(recursive=True)):
            return
        for process in descendants:
            with suppress(psutil.Error):
                process.send_signal(number)
        psutil.wait_procs(descendants, timeout)


def handle_signals(names: tuple[str, ...], handler: Any) -> None:
    """A signal that is ignored, as under `nohup`, stays so, and the command inherits that."""
    for number in (signal.Signals[name] for name in names):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, handler)


class _Supervisor:
    def __init__(self, channel: socket.socket) -> None:
        self._channel, self._messages = channel, channel.makefile("rb")
        self._signal_times: dict[int, float] = {}
        self._owner_id = os.getppid()
        self._has_command_exited = False

    def run_command(self) -> None:
        handle_signals((*FORWARDED_SIGNALS, "SIGTSTP"), self._record_signal)
        adopt_orphans()
        if not (line := self._messages.readline()):
            return None
        command, environment, self._grace_seconds = json.loads(line)
        try:
            process = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            return self._reply(error.errno or 1)
        self._reply(0)
        threading.Thread(target=self._serve_owner, args=[process.pid], daemon=True).start()
        process.returncode = self._wait_for_exit(process.pid)
        self._has_command_exited = True
        end_descendants(self._grace_seconds)
        return self._reply(process.returncode)

    def _record_signal(self, number: int, frame: object) -> None:
        self._signal_times[number] = time.monotonic()

    def _serve_owner(self, command_id: int) -> None:
        with suppress(OSError):
            for line in self._messages:
                self._forward_signal(int(line), command_id)
        end_descendants(self._grace_seconds)
        os._exit(0)

    def _forward_signal(self, number: int, command_id: int) -> None:
        """A signal that this process received too went to the process group, as Ctrl-C does. The
        command has it already, and many programs exit at a second one."""
        earliest = time.monotonic() - 4 * _GROUP_SIGNAL_WINDOW_SECONDS
        time.sleep(_GROUP_SIGNAL_WINDOW_SECONDS)
        is_group_signal = self._signal_times.get(number, 0) >= earliest
        with suppress(OSError):
            is_delivered = is_group_signal and os.getpgid(command_id) == os.getpgrp()
            if not (is_delivered or self._has_command_exited):
                os.kill(command_id, number)

    def _wait_for_exit(self, command_id: int) -> int:
        """Reap adopted orphans too. The owner stops and continues with the command, since it is
        the owner that a shell's job control watches."""
        while True:
            try:
                process_id, status = os.waitpid(-1, os.WUNTRACED | os.WCONTINUED)
            except ChildProcessError:  # the other thread has reaped it
                return -signal.SIGKILL
            if process_id != command_id:
                continue
            if os.getpgid(0) != os.getpid() and os.getppid() == self._owner_id:
                os.kill(self._owner_id, signal.SIGTSTP if os.WIFSTOPPED(status) else signal.SIGCONT)
            if os.WIFEXITED(status) or os.WIFSIGNALED(status):
                return os.waitstatus_to_exitcode(status)

    def _reply(self, value: int) -> None:
        with suppress(OSError):
            self._channel.sendall(b"%d\n" % value)


if __name__ == "__main__":
    with socket.socket(fileno=int(sys.argv[1])) as owner:
        owner.set_inheritable(False)
        _Supervisor(owner).run_command()

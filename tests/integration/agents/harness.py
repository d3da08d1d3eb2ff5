"""Runs one agent on one scenario, in a network namespace that has only loopback.

`call_isolated` starts this module under `unshare`. The provider, the proxy and the agent all run in
there. It is a PID namespace too, so no process outlives the run.
"""

import fcntl
import os
import pickle
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from io_bindings.testing import Provider
from tests.integration.agents.agents import INSTALLED, SOURCES
from tests.integration.agents.model import ScriptedModel

UNSHARE = "unshare --map-root-user --net --pid --mount-proc --kill-child"
CLI = (sys.executable, "-c", "from io_bindings._cli import main; main()")
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


@dataclass(frozen=True)
class Outcome:
    is_finished: bool
    has_run_malformed_call: bool  # part of a batch, or a truncated call
    request_count: int  # model requests that reached the provider
    exit_status: int | None  # None after a timeout
    output: str = field(repr=False)  # of the agent and the proxy
    websocket_request_count: int = 0

    @property
    def is_silent_failure(self):
        return self.exit_status == 0 and not self.is_finished


def run_isolated(agent, scenario, proxy_flags, *, timeout_seconds=150):
    """Return the `Outcome` behind a proxy with `proxy_flags`, or with `None` without a proxy."""
    return call_isolated(run_job, agent, scenario, proxy_flags, timeout_seconds)


def call_isolated(function, *arguments):
    """Return `function(temporary_directory, *arguments)`, called in new namespaces."""
    entry_point = f"from {__name__} import serve_parent; serve_parent()"
    environment = {
        "PATH": f"{Path(shutil.which('node')).parent}:{os.defpath}",
        "SSE_MACHINE_AGENTS": str(INSTALLED),
    }
    with tempfile.TemporaryDirectory(prefix="agent-") as directory:
        child = subprocess.run(
            [*UNSHARE.split(), sys.executable, "-c", entry_point],
            input=pickle.dumps(partial(function, Path(directory), *arguments)),
            stdout=subprocess.PIPE,
            cwd=SOURCES.parents[2],
            env=environment | {"HOME": directory},
            check=True,
        )
    return pickle.loads(child.stdout)


def serve_parent():
    enable_loopback()
    pickle.dump(pickle.load(sys.stdin.buffer)(), sys.stdout.buffer)


def configure_home(agent, origin, home_directory):
    """Write the agent's files, and return its whole environment."""
    agent.write_files(home_directory, origin)
    return agent.build_environment(origin) | {
        "HOME": str(home_directory),
        "TMPDIR": str(home_directory.parent),
        "PATH": os.environ["PATH"],
        "NO_COLOR": "1",
        "NODE_COMPILE_CACHE": str(INSTALLED / "compile-cache"),
    }


def enable_loopback():
    if (names := [name for _, name in socket.if_nameindex()]) != ["lo"]:
        raise RuntimeError(f"the network namespace must have only the interface lo, got {names}")
    with socket.socket() as sock:
        fcntl.ioctl(sock, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


@contextmanager
def serve_proxy(upstream, flags, log_file):
    """Yield the origin that the agent connects to."""
    if flags is None:
        yield upstream
        return
    command = [*CLI, "proxy", "--upstream", upstream, "--listen", "127.0.0.1:0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log_file, text=True) as proxy:
        try:
            if not (announcement := proxy.stdout.readline()):
                raise RuntimeError(f"the proxy exited: {Path(log_file.name).read_text()}")
            yield announcement.split()[-1]
        finally:
            proxy.kill()


def run_job(directory, agent, scenario, proxy_flags, timeout_seconds):
    home_directory, working_directory = directory / "home", directory / "project"
    home_directory.mkdir()
    working_directory.mkdir()
    model, exit_status = ScriptedModel(agent, scenario, working_directory), None
    log_path = directory / "output.log"
    with (
        log_path.open("a") as log_file,
        Provider(model.respond, websocket=scenario.uses_websocket) as provider,
        serve_proxy(provider.base_url.removesuffix("/v1"), proxy_flags, log_file) as origin,
        suppress(subprocess.TimeoutExpired),
    ):
        exit_status = subprocess.call(
            agent.build_command(),
            cwd=working_directory,
            env=configure_home(agent, origin, home_directory),
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            timeout=timeout_seconds,
        )
    return Outcome(
        is_finished=exit_status == 0 and model.is_job_finished(),
        has_run_malformed_call=model.has_run_malformed_call(),
        request_count=model.request_count,
        exit_status=exit_status,
        output=log_path.read_text(errors="replace"),
        websocket_request_count=sum(each.http_version == "websocket" for each in provider.requests),
    )

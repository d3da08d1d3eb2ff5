"""Runs the proxy on uvicorn, in one process or several, for `sse-machine proxy`.

uvicorn spawns each worker, which imports a factory by name. So the command's options are passed
in an environment variable, and each worker opens the ledger for itself.
"""

import atexit
import logging
import os
import signal
import socket
import ssl
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, override
lazy import asyncio
lazy import multiprocessing

import msgspec
lazy import prometheus_client
lazy import uvicorn
lazy from prometheus_client.multiprocess import mark_process_dead
lazy from uvicorn.supervisors.multiprocess import Multiprocess

from sse_machine._extras import require_extra

from .proxy_log import start_logging
from .proxy_plan import Plan
from .proxy_variables import OptionVariables
lazy from .._options import open_capture_directory
lazy from .._proxy.metrics import DIRECTORY_VARIABLE
lazy from .._records.ledger import Ledger
lazy from ..proxy import Proxy
lazy from .proxy_protocol import has_unsent_bytes

_PLAN_VARIABLE = "SSE_MACHINE_PROXY_PLAN"
_BACKLOG = 4096
UVICORN_OPTIONS: dict[str, Any] = {
    "http": "io_bindings._cli.proxy_protocol:ClientConnection",
    "backlog": _BACKLOG,
    "log_config": None,
    "access_log": False,  # a query may contain a key, as Gemini's does
    # The upstream's own `server` and `date` are forwarded.
    "server_header": False,
    "date_header": False,
    "proxy_headers": False,
    "ws": "io_bindings._cli.proxy_protocol:ClientSocket",
    "ws_max_size": 64 * 1024 * 1024,  # as for a request's body
    "ws_ping_timeout": None,  # a client may read nothing while it runs a tool
    "ws_per_message_deflate": False,
    # Longer than clients and load balancers keep an idle connection, so that they close it first.
    "timeout_keep_alive": 75,
    "timeout_graceful_shutdown": 1,  # the drain is over by then
    # A worker that is slower than this to respond to its supervisor is killed, with its streams.
    "timeout_worker_healthcheck": 60,
}


def open_ledger(plan: Plan) -> Ledger | None:
    return Ledger(plan.ledger, stop_on=plan.stop_on) if plan.ledger else None


def build(plan: Plan, ledger: Ledger | None, ssl_context: ssl.SSLContext | None = None) -> Proxy:
    named = {
        name: {"url": upstream.url, **vars(upstream.options)}
        for name, upstream in plan.upstreams.items()
    }
    only = dict(named.pop("", {}))
    return Proxy(
        only.pop("url", named),
        **only,
        record_rejected=plan.record_rejected,
        max_calls=plan.max_calls,
        websocket=plan.websocket,
        ledger=ledger,
        ssl_context=ssl_context,
    )


def check(plan: Plan, variables: OptionVariables) -> None:
    """Raise here what would otherwise fail in each worker."""
    require_extra("proxy", "prometheus_client", "uvicorn", "websockets")
    with variables.name_in_errors("record_rejected"):
        open_capture_directory(plan.record_rejected)
    logging.disable(logging.WARNING)  # the serving proxy logs the same warnings
    try:
        with variables.name_in_errors("upstream"):
            build(plan, None)
    finally:
        logging.disable(logging.NOTSET)
    with variables.name_in_errors("ledger", "stop_on"):
        if ledger := open_ledger(plan):
            ledger.close()
        elif plan.stop_on:
            raise ValueError("--stop-on needs a ledger: give --ledger")


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    # Connections inherit this. Without it, a small event can wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(plan: Plan, listener: socket.socket) -> None:
    """Serve until SIGTERM, SIGHUP or SIGINT, and then until the drain is over."""

    class Supervisor(Multiprocess):
        @override
        def keep_subprocess_alive(self) -> None:
            before = {process.pid for process in self.processes}
            super().keep_subprocess_alive()
            for pid in before - {process.pid for process in self.processes}:
                mark_process_dead(pid)  # type: ignore[no-untyped-call]

        @override
        def handle_hup(self) -> None:
            self.handle_term()

        @override
        def terminate_all(self) -> None:
            listener.close()  # or clients would wait in its backlog after the last worker exits
            super().terminate_all()

    _raise_descriptor_limit()
    os.environ[_PLAN_VARIABLE] = msgspec.json.encode(plan).decode()
    is_hangup_ignored = _is_hangup_ignored()
    for number in _get_termination_signals():
        signal.signal(number, lambda *_: sys.exit(0))  # until the server has set its own
    worker_factory = f"{__name__}:worker"
    config = uvicorn.Config(worker_factory, factory=True, workers=plan.workers, **UVICORN_OPTIONS)
    with suppress(KeyboardInterrupt):
        if plan.workers == 1:
            uvicorn.Server(config).run([listener])
            return
        with tempfile.TemporaryDirectory(prefix="sse-machine-metrics-") as directory:
            os.environ[DIRECTORY_VARIABLE] = directory
            supervisor = Supervisor(config, [listener])
            if is_hangup_ignored:  # uvicorn has just set a handler. The workers inherit this.
                signal.signal(signal.SIGHUP, signal.SIG_IGN)
            supervisor.run()


def worker() -> Proxy:
    plan = msgspec.json.decode(os.environ[_PLAN_VARIABLE], type=Plan)
    if multiprocessing.parent_process():
        start_logging(plan.log_format, plan.verbose)
    # Several workers have no such series, so one has none either.
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    if ledger := open_ledger(plan):
        atexit.register(ledger.close)
    proxy = build(plan, ledger)
    _install_drain_handlers(proxy, plan.drain_seconds)
    return proxy


def _install_drain_handlers(proxy: Proxy, seconds: float) -> None:
    """Drain on a signal, or when the supervisor dies.

    The drain precedes uvicorn's own shutdown, which stops listening and so hides `ready`.
    """
    loop, drains = asyncio.get_running_loop(), list[asyncio.Task[None]]()
    stop_uvicorn: Any = signal.getsignal(signal.SIGINT)

    async def drain(seconds: float) -> None:
        deadline = loop.time() + seconds
        await proxy.drain(seconds)
        while has_unsent_bytes() and loop.time() < deadline:
            await asyncio.sleep(0.05)
        # uvicorn raises the signal again on exit, and SIGTERM would skip `atexit`.
        stop_uvicorn(signal.SIGINT, None)

    def start_drain(number: int) -> None:
        # A second SIGTERM is only the supervisor's. A second Ctrl-C skips the drain.
        if not drains or number == signal.SIGINT:
            drains.append(loop.create_task(drain(0 if drains else seconds)))

    def drain_as_orphan() -> None:
        # A new supervisor must be able to bind the port while this worker's streams finish.
        for each in getattr(stop_uvicorn.__self__, "servers", ()):  # unset during startup
            each.close()
        start_drain(signal.SIGTERM)

    def schedule(callback: Callable[..., None], *arguments: int) -> None:
        with suppress(RuntimeError):  # the loop is closed, so the process is already exiting
            loop.call_soon_threadsafe(callback, *arguments)

    def watch_supervisor(supervisor: multiprocessing.process.BaseProcess) -> None:
        supervisor.join()
        schedule(drain_as_orphan)

    for number in (signal.SIGINT, *_get_termination_signals()):
        signal.signal(number, lambda number, _: schedule(start_drain, number))
    if supervisor := multiprocessing.parent_process():
        threading.Thread(target=watch_supervisor, args=[supervisor], daemon=True).start()


def _get_termination_signals() -> list[signal.Signals]:
    has_hangup = sys.platform != "win32" and not _is_hangup_ignored()
    return [signal.SIGTERM, signal.SIGHUP] if has_hangup else [signal.SIGTERM]


def _is_hangup_ignored() -> bool:
    """Return whether SIGHUP is ignored, as under `nohup`."""
    return sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is signal.SIG_IGN


def _raise_descriptor_limit() -> None:
    """Each stream uses two file descriptors, and the usual soft limit is 1,024."""
    if sys.platform != "win32":
        import resource

        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):  # macOS refuses its own hard limit
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))

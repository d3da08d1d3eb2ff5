"""One `sse-machine run`: serves the proxy in a thread, starts the command, and reports on it."""

import errno
import logging
import os
import resource
import secrets
import shutil
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any
lazy import ssl

import typer
lazy import uvicorn

from sse_machine._extras import require_extra
from sse_machine._http.url import parse_url
from sse_machine._transport.proxies import Proxies
from sse_machine._types.limits import DEFAULT_TIMEOUTS
from sse_machine._types.options import CallOptions
lazy from sse_machine._proxy.upstreams import Upstreams

from .._records.observers import attempt_observers
from .._run import supervisor
from .._run.agents import choose_redirection, find_agent
from .._run.command import Command
from .._run.redirection import Invocation, ProxyAddress, Redirection, get_origin
from .._run.state import STATE_VARIABLE, RunState
from .._run.summary import summarize_attempts
from .._settings import load_layers
from .._variables import exempt_loopback
from . import proxy_server as server
from .proxy import parse_address
from .proxy_log import configure_logging
from .proxy_plan import Plan, ProxyOptions, UpstreamPlan
from .terminal import escape_control_characters, usage_errors_exit
lazy from .._options import open_capture_directory
lazy from .._run.router import Router
lazy from ..proxy import Proxy

_EXTRA_MODULES = ("dotenv", "prometheus_client", "uvicorn")
_STARTUP_FILE = "sse_machine_run.pth"
# The agents trust these certificates besides the system's, so the proxy must too.
_CERTIFICATE_VARIABLES = ("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE")
_MAX_SUMMARY_GAPS = 5
_SHUTDOWN_TIMEOUT_SECONDS = 5


def run_command(command: list[str], defaults: Mapping[str, Any], flags: Mapping[str, Any]) -> int:
    """Return the command's exit status, or end this process by the signal that ended it."""
    agent, _ = find_agent(command)
    if agent and agent.parses_markup:
        flags = {**flags, "no_parsed_calls": True}
    with ExitStack() as stack:
        with usage_errors_exit():
            resolved = ProxyOptions(defaults, flags, environment={})
            settings = load_layers()
            plan = resolved.build_plan(settings, needs_upstream=False)
            options = resolved.build_default_options(settings)
            _check_plan(plan)
            if ledger := server.open_ledger(plan):
                stack.callback(ledger.close)
            listener = stack.enter_context(server.listen(*_parse_loopback(resolved.listen)))
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            address = ProxyAddress(url, secrets.token_hex(16))
            upstreams = {name: each.url for name, each in plan.upstreams.items()}
            invocation = Invocation(tuple(command), os.environ, Path.cwd(), upstreams)
            redirection = choose_redirection(invocation, address)
            state = stack.enter_context(_create_state(plan, options, address))

        def build_proxy(origin: str) -> Proxy:
            given = (each for each in plan.upstreams.values() if get_origin(each.url) == origin)
            upstream = UpstreamPlan(origin, next((each.options for each in given), options))
            single = replace(plan, upstreams={"": upstream})
            return server.build(single, ledger, ssl_context=_load_certificates())

        def is_current() -> bool:
            return not agent or choose_redirection(invocation, address).urls == redirection.urls

        def build_router() -> Router:
            origins, needs_http = map(get_origin, redirection.urls), agent and agent.needs_http
            return Router(
                build_proxy,
                origins,
                address.secret,
                refuses_websocket=bool(needs_http),
                is_current=is_current,
            )

        if shutil.which(command[0]):  # otherwise, starting it reports the error
            _print_lines(_describe_start(redirection, options))
        with (
            _log_to_file(state),
            _start_command(redirection, state, plan.drain_seconds) as process,
            _serve_in_thread(build_router, listener),
            _warn_of_missing_hook(redirection, state),
        ):
            status = process.wait()
        _print_lines(_describe_end(redirection, state))
    if status < 0:  # a shell stops a loop only if its child died of the signal
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    return status


def _check_plan(plan: Plan) -> None:
    """Raise what building a proxy would. That takes too long to do before the command starts."""
    require_extra("proxy", *(name for name in _EXTRA_MODULES if not find_spec(name)))
    if plan.workers != 1:
        raise ValueError(f"--workers must be 1 for run, got {plan.workers}")
    if plan.stop_on and not plan.ledger:
        raise ValueError("--stop-on needs a ledger: give --ledger")
    if plan.record_rejected:
        open_capture_directory(plan.record_rejected)
    for upstream in plan.upstreams.values():
        Upstreams(upstream.url)
    Proxies.from_environment(os.environ).choose(parse_url("https://upstream.invalid").origin)


def _parse_loopback(listen: str) -> tuple[str, int]:
    host, port = parse_address(listen)
    if host != "127.0.0.1":
        raise ValueError(f"the host of --listen must be 127.0.0.1 for run, got {host!r}")
    return host, port


def _load_certificates() -> ssl.SSLContext | None:
    if not (paths := [path for name in _CERTIFICATE_VARIABLES if (path := os.environ.get(name))]):
        return None
    context = ssl.create_default_context()
    for path in paths:
        with suppress(OSError):  # Node ignores such a file too
            context.load_verify_locations(path)
    return context


@contextmanager
def _create_state(plan: Plan, options: CallOptions, address: ProxyAddress) -> Iterator[RunState]:
    """The log outlives the run, unless it is empty. A descendant may change its directory."""
    is_file = plan.ledger and "://" not in plan.ledger
    guard_options = vars(options) | {
        # An SDK has timeouts of its own, so the guard gets only those that were configured.
        "timeouts": None if options.timeouts == DEFAULT_TIMEOUTS else options.timeouts,
        "ledger": (_make_absolute(plan.ledger) if is_file else plan.ledger, plan.stop_on),
        "record_rejected": _make_absolute(plan.record_rejected),
    }
    descriptor, log_path = tempfile.mkstemp(".log", "sse-machine-run-")
    os.close(descriptor)
    try:
        with tempfile.TemporaryDirectory(prefix="sse-machine-run-") as directory:
            state = RunState(
                directory,
                guard_options,
                address.url,
                address.secret,
                log_path,
                plan.log_format,
                plan.verbose,
            )
            state.save()
            yield state
    finally:
        if not _has_content(log_path):
            Path(log_path).unlink(missing_ok=True)


def _make_absolute(path: str | None) -> str | None:
    return path and os.path.abspath(os.path.expanduser(path))


def _has_content(path: str) -> bool:
    return os.path.exists(path) and os.path.getsize(path) > 0


@contextmanager
def _log_to_file(state: RunState) -> Iterator[None]:
    def record_notice(record: logging.LogRecord) -> bool:
        """A warning that is no verdict, as of an unguarded request, belongs in the summary."""
        if record.levelno >= logging.WARNING and not hasattr(record, "sse_machine"):
            state.record_gap(record.getMessage())
        return True

    logging.getLogger("sse_machine").addFilter(record_notice)
    attempt_observers.append(state.record_attempt)
    with (
        open(state.log_path, "a") as file,
        configure_logging(state.log_format, state.verbose, file),
    ):
        yield


@contextmanager
def _start_command(
    redirection: Redirection, state: RunState, grace_seconds: float
) -> Iterator[Command]:
    environment = os.environ | exempt_loopback(os.environ) | dict(redirection.variables)
    environment |= state.write_files(redirection.files) | {STATE_VARIABLE: state.directory}
    supervisor.adopt_orphans()  # for the case that the supervisor is killed
    try:
        command = Command(redirection.command, environment, grace_seconds=grace_seconds)
    except OSError as error:
        is_missing = error.errno == errno.ENOENT
        reason = "command not found" if is_missing else error.strerror
        _print_lines([f"{redirection.command[0]}: {reason}"])
        raise typer.Exit(127 if is_missing else 126) from None
    try:
        with command:
            supervisor.handle_signals(
                supervisor.FORWARDED_SIGNALS, lambda number, _: command.forward_signal(number)
            )
            yield command
    finally:
        supervisor.end_descendants(grace_seconds)


@contextmanager
def _serve_in_thread(build_router: Callable[[], Router], listener: socket.socket) -> Iterator[None]:
    """The server loads while the command starts, whose first connection waits in the backlog."""
    options: dict[str, Any] = server.UVICORN_OPTIONS | {"lifespan": "off", "interface": "asgi3"}
    http_server = uvicorn.Server(uvicorn.Config(build_router(), **options))

    def serve() -> None:
        with listener:  # if the server fails, the command is refused and does not hang
            http_server.run([listener])

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield
    finally:
        http_server.should_exit = True
        thread.join(_SHUTDOWN_TIMEOUT_SECONDS)


@contextmanager
def _warn_of_missing_hook(redirection: Redirection, state: RunState) -> Iterator[None]:
    """Only the running agent shows whether it loads the hook: its program may be a shim."""
    timer = threading.Timer(
        redirection.hook_timeout_seconds,
        lambda: _print_lines(_describe_missing_hook(redirection, state)),
    )
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _describe_missing_hook(redirection: Redirection, state: RunState) -> list[str]:
    is_missing = redirection.hook_gap and not state.is_hook_loaded()
    return [f"{redirection.hook_gap}."] if is_missing else []


def _describe_start(redirection: Redirection, options: CallOptions) -> list[str]:
    coverage, gaps = list(redirection.coverage), list(redirection.gaps)
    if any(Path(directory, _STARTUP_FILE).is_file() for directory in sys.path):
        coverage.append("Python programs whose environment has sse-machine installed")
    else:
        gaps.append(f"Python programs are NOT guarded: reinstall, as {_STARTUP_FILE} is missing")
    if not (redirection.coverage or redirection.gaps):
        gaps.append("no base URL is known: to protect any other program, give --upstream URL")
    verb = "only observing" if options.observe else "protecting"
    return [*(f"{verb} {each}." for each in coverage or ["nothing"]), *(f"{gap}." for gap in gaps)]


def _describe_end(redirection: Redirection, state: RunState) -> list[str]:
    """The gaps are repeated, since a full-screen program hides the start message."""
    lines = summarize_attempts(state.read_attempts()) + _describe_missing_hook(redirection, state)
    lines += [f"{gap}." for gap in (*redirection.gaps, *state.read_gaps()[:_MAX_SUMMARY_GAPS])]
    return lines + [f"the log is {state.log_path}"] * _has_content(state.log_path)


def _print_lines(lines: list[str]) -> None:
    with suppress(OSError):  # the terminal has hung up
        for line in lines:
            print(f"sse-machine: {escape_control_characters(line)}", file=sys.stderr, flush=True)

"""Classifies each request, and dispatches it to be validated or forwarded unchanged.

Every request gets either the upstream's reply or an error of the proxy's own, in the shape that
its client reads. No error quotes the request.
"""

import logging
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from urllib.parse import quote

import anyio
from msgspec import structs

from sse_machine import RouteContract
from sse_machine._call.commands import RecordCommand
from sse_machine._call.run import Call
from sse_machine._call.sources import NetworkSource
from sse_machine._classifier.requests import (
    CANNOT_VALIDATE,
    RequestKind,
    classify_oversized_request,
    classify_request,
    is_prefix_sufficient,
    may_be_json,
    needs_body,
    should_read_body,
)
from sse_machine._classifier.unvalidated import Refused, UnvalidatedRule
from sse_machine._dialects.encoder import ErrorNotice, build_error_notice
from sse_machine._downstream.downstream import Downstream, Mode
from sse_machine._http.decompression import TooLarge
from sse_machine._http.outgoing import Outgoing
from sse_machine._proxy import admission
from sse_machine._proxy.admission import Capacity, CapacityExceeded, Reservation
from sse_machine._proxy.clients import detect_traits
from sse_machine._proxy.headers import (
    RUN_ID,
    add_via,
    build_framing_header,
    build_model_call_headers,
    get_header_value,
    has_host_signature,
    is_websocket_upgrade,
)
from sse_machine._proxy.passthrough import Passthrough
from sse_machine._proxy.reply import refusal
from sse_machine._proxy.upgrade import Upgrade
from sse_machine._proxy.upstreams import Destination, Upstreams, is_plain_target
from sse_machine._socket.call import CallSetup, Record, RequestRefused
from sse_machine._socket.connection import SocketConnection
from sse_machine._socket.requests import SocketRequest, find_base_url
from sse_machine._transport.connect import Clock
from sse_machine._transport.runtime import Runtime
from sse_machine._types.options import CallOptions
from sse_machine._types.spec import CallSpec

from .._net.lookups import Lookups
from .._net.network import Network
from .._net.pool import Pool
from .._records.errors import NotNumbered, RunStopped
from .._records.recorder import CallRecorder, Recording, check_run_id
from .._records.refusals import describe_refusal, record_on_socket
from .._waiting import Pauses
from .bodies import Body
from .caller import Caller, Message, UploadTimeout
from .metrics import Metrics
from .passthrough import PassthroughCall
from .socket_client import SocketClient
from .status import DRAINING, STATUS_PATH_PREFIX, Status
from .unvalidated import UnvalidatedCheck, log_refusal
from .validated import run_validated_call
lazy from .socket_relay import SocketRelay

_log = logging.getLogger("sse_machine")
_SIGNED = (
    "a request is signed with SigV4, which covers its host, so it cannot pass a proxy and the "
    "upstream will refuse it: use a bearer key, or guard boto3 itself"
)
_ABORTED = "the connection was aborted for %s, which this client retries better than an error"

_BAD_TARGET = build_error_notice(400, "bad_target", "give a path, as to a base URL, and not a host")
_BAD_RUN_ID = build_error_notice(400, "bad_run_id", f"{RUN_ID} must be printable text")
_NO_UPSTREAM = build_error_notice(
    404, "no_upstream", "the path does not begin with an upstream's name"
)
_NOT_FOUND = build_error_notice(
    404, "not_found", f"GET health, ready or metrics under {STATUS_PATH_PREFIX}"
)
_STALLED = build_error_notice(408, "request_timeout", "the request's body did not come in time")
_TOO_LARGE = build_error_notice(
    413, "request_too_large", "the body is over 64 MiB, as sent or decompressed"
)
_UNVALIDATED = build_error_notice(
    400, "unjudged", f"this request is refused, because {CANNOT_VALIDATE}"
)
_NO_MEMORY = build_error_notice(
    503, "overloaded", "the bodies of the requests in progress fill the memory budget"
)
_TOO_MANY = build_error_notice(503, "overloaded", "the calls in progress have reached max_calls")
# On a 426, Codex goes back to plain HTTP at once. On any other status it keeps trying.
NO_WEBSOCKET = build_error_notice(426, "no_websocket", "this WebSocket is not accepted: use HTTP")


@dataclass(frozen=True, kw_only=True)
class UpstreamRules:
    """How the requests to one upstream are treated."""

    options: CallOptions
    unvalidated: UnvalidatedRule
    recording: Recording
    accepts_websocket: bool


@dataclass(kw_only=True)
class Dispatcher:
    upstreams: Upstreams
    rules: Mapping[str, UpstreamRules]  # by the upstream's name
    runtime: Runtime  # in which each call sets its clock and contracts
    contracts: Callable[[], tuple[RouteContract, ...]]
    lookups: Lookups
    metrics: Metrics
    status: Status
    calls: Capacity
    memory: Capacity = field(default_factory=lambda: Capacity(admission.BODY_BUDGET))
    decompression_limiter: anyio.CapacityLimiter = field(
        default_factory=lambda: anyio.CapacityLimiter(1)
    )
    pool: Pool = field(default_factory=Pool)
    has_seen_signature: bool = False

    async def serve(self, scope: Message, caller: Caller) -> None:
        mount = quote(scope.get("root_path", ""))
        path = (scope.get("raw_path") or quote(scope["path"]).encode()).decode("latin-1")
        path = path[len(mount) :] or "/" if f"{path}/".startswith(f"{mount}/") else path
        query = scope["query_string"].decode("latin-1")
        destination = self.upstreams.find(path, query, mount)
        error: ErrorNotice | None
        if caller.method == "CONNECT" or not is_plain_target(path, query):
            error = _BAD_TARGET
        elif path.startswith(STATUS_PATH_PREFIX):
            is_get = caller.method in ("GET", "HEAD")
            if is_get and (
                reply := await self.status.build_response(path.removeprefix(STATUS_PATH_PREFIX))
            ):
                return await caller.send(reply)
            error = _NOT_FOUND
        elif destination is None:
            error = _NO_UPSTREAM
        elif isinstance(caller, SocketClient):
            path, error = destination.url.path, await self._serve_socket(caller, destination)
        elif is_websocket_upgrade(caller.headers):  # on a server that takes none
            error = NO_WEBSOCKET
        else:
            path, error = destination.url.path, await self._admit(caller, destination)
        if error and not caller.has_head:
            self.metrics.count_refusal(destination.name if destination else "", error.code)
            # The client's next try must not come back to this process on the same connection.
            headers = (("connection", "close"),) if error is DRAINING else ()
            await caller.send(refusal(error, path, query, headers))
        return None

    async def _admit(self, caller: Caller, destination: Destination) -> ErrorNotice | None:
        if not self.has_seen_signature and has_host_signature(caller.headers):
            self.has_seen_signature = True
            _log.warning(_SIGNED)
        if not self.status.is_draining:
            with self.status.serving(), Reservation(self.memory) as memory:
                return await self._forward(
                    caller, destination, Body(caller, memory, self.decompression_limiter)
                )
        return DRAINING  # also for a request that the end of a drain has cancelled

    async def _forward(
        self, caller: Caller, destination: Destination, body: Body
    ) -> ErrorNotice | None:
        rules = self.rules[destination.name]
        caller.timeouts = rules.options.timeouts
        try:
            kind = await self._classify(caller, destination, body, rules)
            if isinstance(kind, CallSpec):
                return await self._validate_call(caller, destination, kind, body.content, rules)
            await self._pass_through(caller, destination, kind, body, rules)
        except UploadTimeout:
            return _STALLED
        except TooLarge:
            return _TOO_LARGE
        except CapacityExceeded:
            return _NO_MEMORY
        except Refused as refused:
            log_refusal(str(refused))
            return _UNVALIDATED
        except RunStopped as error:
            _log_unnumbered(error, destination)
            return describe_refusal(error)
        return None

    async def _serve_socket(
        self, client: SocketClient, destination: Destination
    ) -> ErrorNotice | None:
        rules, url, origin = (
            self.rules[destination.name],
            destination.url,
            _format_origin(destination),
        )
        base_url = find_base_url(origin, url.path, url.query)
        if not (rules.accepts_websocket and base_url):
            return NO_WEBSOCKET
        try:
            run_id = _get_run_id(client)
        except ValueError:
            if not rules.options.observe:
                return _BAD_RUN_ID
            run_id = None

        def set_up_call(request: SocketRequest) -> CallSetup | None:
            if request.can_validate:
                record = self._open_socket_record(destination, run_id, clock, request.spec)
                return CallSetup(options, runtime, record)
            try:
                rules.unvalidated.apply(RequestKind.UNJUDGED_TOOLS, origin, url.path)
            except Refused as refused:
                log_refusal(str(refused))
                raise RequestRefused(_UNVALIDATED) from None
            return None

        options, clock = rules.options, client.waiter.clock
        client.timeouts = replace(options.timeouts, total=None)  # which is for each response
        runtime = structs.replace(self.runtime, clock=clock)
        connection = SocketConnection(base_url, options, clock, set_up_call)
        headers = add_via(client.headers, client.http_version)
        upgrade = Upgrade(destination, headers, os.urandom(16), options, runtime)
        network = Network(self.pool, self.lookups, client.waiter)
        count_refusal = partial(self.metrics.count_refusal, destination.name)
        if not self.status.is_draining:
            with self.status.serving():
                relay = SocketRelay(connection, client, self.status, count_refusal)
                await relay.run(upgrade, network, options.limits.event_bytes)
                return None
        return DRAINING

    def _open_socket_record(
        self, destination: Destination, run_id: str | None, clock: Clock, spec: CallSpec
    ) -> Record:
        """A response on a socket counts as a call until its record has ended."""
        if self.calls.left < 1:
            raise RequestRefused(_TOO_MANY)
        recorder = CallRecorder(spec, self.rules[destination.name].recording, run_id)
        in_progress = ExitStack()
        in_progress.enter_context(Reservation(self.calls)).take(1)
        in_flight = self.metrics.in_flight.labels(destination.name)
        in_progress.enter_context(in_flight.track_inprogress())

        def record(command: RecordCommand) -> Pauses[Any]:
            try:
                return (yield from record_on_socket(recorder, clock, command))
            except RequestRefused as refused:
                _log_unnumbered(refused.__cause__, destination)
                raise
            finally:
                if recorder.has_ended:
                    in_progress.close()

        return record

    async def _classify(
        self, caller: Caller, destination: Destination, body: Body, rules: UpstreamRules
    ) -> CallSpec | RequestKind:
        """Read as much of the body as it takes to tell, and all of a model call's."""
        method, url = caller.method, destination.url
        classify = partial(
            classify_request, method, _format_origin(destination), url.path, url.query
        )
        try:
            if needs_body(
                method, url.path, url.query, get_header_value(caller.headers, "content-type")
            ):
                await body.read_remainder()
                return await body.inspect(classify)
            kind = await self._classify_other_path(caller, destination, body, rules)
            # Some paths are model calls whatever their body, even one labelled as an upload.
            if isinstance(kind, CallSpec):
                await body.read_remainder()
        except TooLarge, CapacityExceeded:
            if rules.options.observe:  # which refuses nothing
                return RequestKind.UNJUDGED
            raise
        return kind

    async def _classify_other_path(
        self, caller: Caller, destination: Destination, body: Body, rules: UpstreamRules
    ) -> CallSpec | RequestKind:
        """Classify a request whose path and content type do not say that its body must be read."""
        method, url, origin = caller.method, destination.url, _format_origin(destination)
        classify = partial(classify_request, method, origin, url.path, url.query)
        headers, first = caller.headers, await body.read_chunk()
        labels = (
            get_header_value(headers, "content-type"),
            get_header_value(headers, "content-encoding"),
        )
        may_matter = should_read_body(method, url.path, url.query) and may_be_json(*labels, first)
        if not (may_matter and rules.unvalidated.is_watching(origin)):
            return classify(b"")
        try:
            if caller.has_more and not is_prefix_sufficient(first):
                await body.read_remainder()
            return await body.inspect(classify)
        except TooLarge:
            return classify_oversized_request(origin, url.path, url.query)

    async def _validate_call(
        self,
        caller: Caller,
        destination: Destination,
        spec: CallSpec,
        content: bytes,
        rules: UpstreamRules,
    ) -> ErrorNotice | None:
        try:
            run_id = _get_run_id(caller)
        except ValueError:
            if not rules.options.observe:
                return _BAD_RUN_ID
            run_id = None
        if self.calls.left < 1:
            return _TOO_MANY
        options, clock, contracts = rules.options, caller.waiter.clock, self.contracts()
        runtime = structs.replace(self.runtime, clock=clock, contracts=contracts)
        headers = add_via(build_model_call_headers(caller.headers), caller.http_version)
        request = Outgoing(destination.url, headers, content, method=caller.method)
        traits = detect_traits(caller.headers, spec)
        downstream = Downstream(Mode.PROXY, spec, options, clock, contracts, traits)
        call = Call(spec, NetworkSource(request, options, runtime), downstream, options, runtime)
        network = Network(self.pool, self.lookups, caller.waiter, caller.try_write)
        in_flight = self.metrics.in_flight.labels(destination.name)
        with Reservation(self.calls) as reservation, in_flight.track_inprogress():
            reservation.take(1)
            recorder = CallRecorder(spec, rules.recording, run_id)
            await run_validated_call(call, destination, caller, network, recorder)
        if traits.retries_only_aborts and downstream.error and downstream.error.is_retryable:
            _log.warning(_ABORTED, downstream.error.notice.code)
        return None

    async def _pass_through(
        self,
        caller: Caller,
        destination: Destination,
        kind: RequestKind,
        body: Body,
        rules: UpstreamRules,
    ) -> None:
        check = UnvalidatedCheck(
            rules.unvalidated, kind, _format_origin(destination), destination.url.path
        )
        caller.timeouts = replace(caller.timeouts, total=None)  # which is for model calls
        runtime = structs.replace(self.runtime, clock=caller.waiter.clock)
        framing = build_framing_header(caller.headers, bool(body.content) or caller.has_more)
        headers = add_via(caller.headers, caller.http_version)
        passthrough = Passthrough(
            caller.method, destination, headers, framing, rules.options, runtime
        )
        network = Network(self.pool, self.lookups, caller.waiter)
        await PassthroughCall(passthrough, caller, network, check).run(body.content)


def _log_unnumbered(error: BaseException | None, destination: Destination) -> None:
    if isinstance(error, NotNumbered):
        fields = {"sse_machine.upstream": destination.name} if destination.name else {}
        _log.error("%s", error, extra={"sse_machine": fields})


def _format_origin(destination: Destination) -> str:
    return f"{destination.url.origin.scheme}://{destination.url.origin.authority}"


def _get_run_id(caller: Caller) -> str | None:
    """A run has one name for the proxy, for `Ledger.resume` and for the command line."""
    value = next((value for name, value in caller.headers if name == RUN_ID), None)
    check_run_id(run_id := value if value is None else value.encode("latin-1").decode())
    return run_id

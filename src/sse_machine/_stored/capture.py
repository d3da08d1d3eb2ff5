"""Captures: a machine's inputs as JSON Lines, from which its verdict can be replayed.

The first line describes the request and the rules, and each further line is one input. A capture
holds the response's content, but no key and no message of the request. Every version that was ever
released must stay readable.
"""

import codecs
import json
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, cast

import msgspec

from .._dialects import find_dialect
from .._downstream.attempt import Attempt, Resumption
from .._http.head import HEADERS_READ, ResponseHead, is_success
from .._http.url import contract_route, normalize_route, parse_url
from .._json import exceeds_depth
from .._response.machine import StreamMachine
from .._types.enums import Cause, Failure
from .._types.limits import Limits, Policy
from .._types.rules import Rule
from .._types.spec import CallSpec
from .._validator.continuation import Continuation
from .._validator.contract import RouteContract
from .._validator.verdict import Event, Verdict, reject_verdict

FORMAT = "sse-machine-capture"
VERSION = 3
_MAX_DEPTH = 250
# The headers by which providers and their gateways identify a request, such as `x-amzn-requestid`.
_REQUEST_ID = re.compile(r"(?:.*-)?(?:request|trace|correlation|generation)-?id|cf-ray")
_OPTIONAL_FLAGS = ("is_fetched", "forbids_calls", "forbids_parallel_calls", "expects_json")
_ENDINGS = (None, "end", "cancel", "connect_error", "read_error", "timeout", "limit_exceeded")
_VIOLATIONS = (None, Rule.ANCHOR_MISSING, Rule.TEXT_REPEATED)


class _Version(msgspec.Struct):
    version: int


class _Header(msgspec.Struct):
    dialect: str
    base_url: str
    model: str | None
    stream_options: dict[str, bool]
    tools: dict[str, dict[str, Any] | None]
    contracts: list[RouteContract]
    policy: Policy
    limits: Limits
    # Version 2 added these. Their defaults disable the rules that need them.
    streamed: bool = True
    token_caps: tuple[int, ...] = ()
    forces_call: bool = False
    many_choices: bool = False
    attempts: int = 1
    # Version 3 added these.
    has_tools: bool = False
    asks_audio: bool = False
    is_fetched: bool = False
    # These are written only when true.
    forbids_calls: bool = False
    forbids_parallel_calls: bool = False
    expects_json: bool = False
    # These are written only for an attempt that builds on earlier ones.
    continuation: Continuation | None = None
    resumed_events: bytes = b""


class _Head(msgspec.Struct):
    status: int
    http_version: str
    headers: list[tuple[str, str]]
    redirected: bool


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    head: _Head | None = None
    read: bytes | None = None
    ending: str | None = None  # "end", "cancel" or a failure
    cause: Cause | None = None
    withheld: Failure | None = None
    violation: Rule | None = None  # for which a continuation was rejected before its end


class CaptureWriter:
    """Buffers one attempt's lines for the caller to write. `attempts` is that attempt's number."""

    def __init__(self, attempts: int = 1) -> None:
        self.attempts = attempts
        self._lines = bytearray()

    def add(self, **entry: object) -> None:
        self.add_line(json.dumps(entry).encode() + b"\n")

    def add_line(self, line: bytes) -> None:
        self._lines += line

    def take(self) -> bytes:
        lines, self._lines = self._lines, bytearray()
        return bytes(lines)


class RecordingMachine(StreamMachine):
    """A machine that writes each of its inputs to some captures, up to the verdict."""

    def __init__(
        self,
        spec: CallSpec,
        contracts: Iterable[RouteContract],
        policy: Policy,
        limits: Limits,
        *captures: CaptureWriter,
        attempt: Attempt | None = None,
    ) -> None:
        super().__init__(spec, contracts=contracts, policy=policy, limits=limits)
        self._captures = captures
        route = normalize_route(spec.base_url)
        if contract_route(route) != contract_route(spec.base_url):
            route += "?redacted"  # the URL may have contained a key, and no contract could match
        self._record(
            format=FORMAT,
            version=VERSION,
            dialect=spec.dialect,
            base_url=route,
            model=spec.model,
            streamed=spec.streamed,
            stream_options={"include_usage": spec.asks_usage},
            tools=spec.tools,
            has_tools=spec.has_tools,
            token_caps=spec.token_caps,
            asks_audio=spec.asks_audio,
            **{name: True for name in _OPTIONAL_FLAGS if getattr(spec, name)},
            forces_call=spec.forces_call,
            many_choices=spec.many_choices,
            attempts=captures[0].attempts,
            contracts=[asdict(contract) for contract in self._contracts],
            policy=msgspec.to_builtins(policy),
            limits=msgspec.to_builtins(limits),
            **_describe_earlier_output(attempt or Attempt()),
        )

    def begin(self, head: ResponseHead) -> list[Event]:
        headers = [
            (name, value)
            for name, value in head.headers
            if name in HEADERS_READ or _REQUEST_ID.fullmatch(name)
        ]
        recorded_head = _Head(head.status, head.http_version, headers, head.redirected)
        self._record(head=msgspec.to_builtins(recorded_head))
        return super().begin(head)

    def feed(self, data: bytes | bytearray | memoryview) -> list[Event]:
        if self.verdict is None:  # `_record` inlined, since this is a hot path
            line = b'{"read": "%b"}\n' % b64encode(data)
            for capture in self._captures:
                capture.add_line(line)
        return super().feed(data)

    def end(self) -> list[Event]:
        self._record(ending="end", cause=None)
        return super().end()

    def fail(self, failure: Failure, cause: Cause | None = None) -> list[Event]:
        self._record(ending=failure, cause=cause)
        return super().fail(failure, cause)

    def cancel(self) -> list[Event]:
        self._record(ending="cancel", cause=None)
        return super().cancel()

    def reject(self, rule: Rule) -> None:
        self._record(violation=rule)
        super().reject(rule)

    def _record(self, **entry: object) -> None:
        if self.verdict is None:
            for capture in self._captures:
                capture.add(**entry)


def _describe_earlier_output(attempt: Attempt) -> dict[str, object]:
    """Return the header fields for what this attempt is validated with."""
    events = attempt.change.events if type(attempt.change) is Resumption else None
    fields = {"continuation": attempt.continuation, "resumed_events": events}
    return {key: msgspec.to_builtins(value) for key, value in fields.items() if value}


@dataclass(frozen=True)
class Capture:
    spec: CallSpec
    contracts: tuple[RouteContract, ...]
    policy: Policy
    limits: Limits
    attempts: int
    entries: tuple[_Entry, ...]
    continuation: Continuation | None
    resumed_events: bytes

    def replay(self, contracts: Iterable[RouteContract], policy: Policy) -> Verdict:
        """With the capture's own contracts and policy, this is the verdict that the caller got."""
        machine = StreamMachine(self.spec, contracts=contracts, policy=policy, limits=self.limits)
        machine.continuation = self.continuation
        for entry in self.entries:
            if head := entry.head:
                machine.begin(
                    ResponseHead(
                        head.status, head.http_version, head.headers, redirected=head.redirected
                    )
                )
                if self.resumed_events and is_success(machine.head) and not machine.verdict:
                    machine.replay(self.resumed_events)
            elif entry.violation and not machine.verdict:
                machine.reject(entry.violation)
            elif entry.read is not None:
                machine.feed(entry.read)
            elif entry.ending == "end":
                machine.end()
            elif entry.ending == "cancel":
                machine.cancel()
            elif entry.ending is not None:
                machine.fail(Failure(entry.ending), entry.cause)
        machine.fail(Failure.READ_ERROR)  # a capture without an ending entry is truncated
        verdict = replace(cast(Verdict, machine.verdict), attempts=self.attempts)
        for entry in self.entries:
            verdict = reject_verdict(verdict, entry.withheld) if entry.withheld else verdict
        return verdict


def is_capture(data: bytes) -> bool:
    start = data[:200].removeprefix(codecs.BOM_UTF8).lstrip()
    return start.startswith((b"{", b"[")) and f'"{FORMAT}"'.encode() in data


def read_capture(data: bytes) -> Capture:
    """Raises `ValueError`, naming the line, for a capture that is malformed or too new."""
    lines = _iter_numbered_lines(data.removeprefix(codecs.BOM_UTF8))
    line_number, line = next(lines, (1, b""))
    version = _decode_line(line_number, line, _Version).version
    if not 1 <= version <= VERSION:
        raise ValueError(f"the capture has version {version}; this release reads 1 to {VERSION}")
    header: _Header = _decode_line(line_number, line, _Header)
    entries: list[_Entry] = []
    for line_number, line in lines:
        if not line.endswith((b"\n", b"\r", b"}")):
            break  # the recording process crashed during a write
        entry: _Entry = _decode_line(line_number, line, _Entry)
        is_known = entry.ending in _ENDINGS and entry.violation in _VIOLATIONS
        if (entry.head and entries) or not is_known:
            raise ValueError(f"line {line_number} of the capture is malformed")
        entries.append(entry)
    rules = (tuple(header.contracts), header.policy, header.limits)
    return Capture(
        _build_spec(header),
        *rules,
        header.attempts,
        tuple(entries),
        header.continuation,
        header.resumed_events,
    )


def _build_spec(header: _Header) -> CallSpec:
    parse_url(header.base_url)
    return CallSpec(
        dialect=find_dialect(header.dialect).name,
        base_url=header.base_url,
        model=header.model,
        streamed=header.streamed,
        tools=header.tools,
        has_tools=header.has_tools,
        token_caps=header.token_caps,
        asks_audio=header.asks_audio,
        asks_usage=header.stream_options.get("include_usage", False),
        many_choices=header.many_choices,
        forces_call=header.forces_call,
        **{name: getattr(header, name) for name in _OPTIONAL_FLAGS},
    )


def _iter_numbered_lines(data: bytes) -> Iterator[tuple[int, bytes]]:
    lines = enumerate(data.splitlines(keepends=True), 1)
    return ((line_number, line) for line_number, line in lines if line.strip())


def _decode_line(line_number: int, line: bytes, target_type: type) -> Any:
    try:
        if not exceeds_depth(line, _MAX_DEPTH):
            return msgspec.convert(json.loads(line), target_type)
    except ValueError:
        pass  # the decoders' messages can quote content
    raise ValueError(f"line {line_number} of the capture is malformed")

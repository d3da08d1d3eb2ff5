"""The stream machine: a response's bytes go in, and events and exactly one verdict come out.

Every path ends in `_finalize`, which calls the validator once. After that no input has
any effect. Nothing that a peer sends makes a method raise.
"""

from collections.abc import Iterable
from itertools import chain

from .._dialects import DEFAULT, find_dialect
from .._dialects.errors import ERROR_BODY_BYTES, read_error_text
from .._dialects.state import ParserState
from .._framing.document import DocumentFramer
from .._framing.framing import Framer, Framing
from .._framing.messages import MESSAGES, WEBSOCKET
from .._http.body import Body
from .._http.head import ResponseHead, is_success, media_type
from .._request import Request, unpack
from .._states import Status, Trigger
from .._types.enums import Cause, Failure, Halt, ReadOutcome, State, TailKind
from .._types.limits import DEFAULT_LIMITS, DEFAULT_POLICY, Limits, Policy
from .._types.rules import InvalidFrame, Rule
from .._types.spec import CallSpec
from .._validator.continuation import Continuation
from .._validator.contract import RouteContract
from .._validator.decision import decide
from .._validator.report import build_verdict, get_trigger
from .._validator.snapshot import ResponseSnapshot, body_boundary
from .._validator.text import find_text_violation
from .._validator.verdict import Event, Verdict
from .frames import FrameDispatcher, Listener
from .sniffer import ResponseSniffer

_OUTCOMES = {
    Failure.CONNECT_ERROR: ReadOutcome.NOT_READ,
    Failure.READ_ERROR: ReadOutcome.READ_ERROR,
    Failure.TIMEOUT: ReadOutcome.TIMEOUT,
    Failure.LIMIT_EXCEEDED: ReadOutcome.LIMIT_EXCEEDED,
}
_RULES = {
    ReadOutcome.NOT_READ: Rule.CONNECT_ERROR,
    ReadOutcome.READ_ERROR: Rule.READ_ERROR,
    ReadOutcome.TIMEOUT: Rule.TIMEOUT,
    ReadOutcome.LIMIT_EXCEEDED: Rule.LIMIT_EXCEEDED,
    ReadOutcome.PROVIDER_ERROR: Rule.ERROR_EVENT,
}
_NO_BODY = Body(None, 0)  # until a head or the first read; it is never written to


class StreamMachine:
    """Validates one response. It does no I/O, and nothing that a peer sends makes it raise.

    `begin`, `feed`, `end`, `fail` and `cancel` each return the events that their input caused. The
    last event of all is the `Verdict`; after it, each returns `[]`. Those, `request`, `state` and
    `verdict` are public. The other members are for this package's drivers, which give a `CallSpec`.
    """

    __slots__ = (
        "_body",
        "_contracts",
        "_dialect",
        "_eof_seen",
        "_error_body",
        "_framer",
        "_frames",
        "_has_fast_path",
        "_is_streamed",
        "_policy",
        "_sniffer",
        "_spec",
        "_status",
        "continuation",
        "framing",
        "head",
        "parsed",
        "parser",
        "request",
        "snapshot",
        "verdict",
    )

    def __init__(
        self,
        request: Request | CallSpec | None = None,
        *,
        dialect: str | None = None,
        contracts: Iterable[RouteContract] = (),
        policy: Policy = DEFAULT_POLICY,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        self.request: Request | None = None
        if isinstance(request, Request):
            self.request, request = request, unpack(request)[0]
        self._spec = spec = request
        self._dialect = find_dialect(spec.dialect if spec else dialect or DEFAULT)
        self._contracts = tuple(contracts)
        self._policy = policy
        self._status = Status()
        self.head: ResponseHead | None = None
        self._body = _NO_BODY
        self._error_body: bytearray | None = None  # buffered instead of parsed, if not 2xx
        self.parsed = ParserState(limits, self._status)
        self.parser = self._dialect.parser(self.parsed, spec)
        self._frames = FrameDispatcher(self.parser, self.parsed)
        self._sniffer: ResponseSniffer | None = None  # until the response proves to be a model's
        self._is_streamed = spec is None or spec.streamed
        self._set_framing(self._dialect.framings[0], "")
        self._has_fast_path = False  # in progress, on a 2xx body with no encoding
        self._eof_seen = False
        self.snapshot: ResponseSnapshot | None = None
        self.verdict: Verdict | None = None
        self.continuation: Continuation | None = None  # of an earlier attempt's text

    @property
    def state(self) -> State:
        return self._status.state

    @property
    def document(self) -> bytearray | None:
        """The decoded bytes of a non-streaming response so far, or `None` if the response is a
        stream."""
        return self._framer.body if isinstance(self._framer, DocumentFramer) else None

    def expect(self, media_type: str, streamed: bool) -> None:
        """Set the expected body format, when there is no request or head. Call it first."""
        self._is_streamed = streamed
        self._set_framing(self._dialect.get_framing(media_type), media_type)

    def listen(self, listener: Listener) -> None:
        self._frames.listener = listener

    def set_sniffer(self, sniffer: ResponseSniffer) -> None:
        """Parse only what the sniffer classifies as a model's response. Call it before `begin`."""
        self._sniffer = sniffer

    def get_output_counter(self) -> int:
        """A number that changes when, and only when, the model or a non-model endpoint gives
        output."""
        other_output = self._sniffer.forwarded_size if self._sniffer else 0
        return self.parsed.output_counter + other_output

    def has_invalid_text(self) -> bool:
        """Whether the text so far would be rejected if the response ended here without a call."""
        parsed = self.parsed
        spec = parsed.echoed_spec or self._spec
        return find_text_violation(parsed, spec, self._policy, self.continuation) is not None

    def replay(self, events: bytes) -> list[Event]:
        """Read the events that a resumed stream had before its cursor. Call it after `begin`."""
        self.parsed.events = []
        try:
            self._frames.read(self._framer.feed(events))
        except Halt as halt:
            return self._halt(halt)
        return self.parsed.events

    def reject(self, rule: Rule) -> None:
        """Stop reading a continuation that has already violated `rule`."""
        self._finalize(ReadOutcome.UNKNOWN, rule)

    def begin(self, head: ResponseHead) -> list[Event]:
        """Pass the response head: once, and before any of its body."""
        if self.verdict:
            return []
        self._status.take(Trigger.HEAD)
        self.head, self.parsed.events = head, []
        limits = self.parsed.limits
        if is_success(head):
            self._body = Body(head, limits.body_bytes)
            self._has_fast_path = not (self._body.encoded or self._sniffer)
            body_type, is_socket = media_type(head), head.http_version == WEBSOCKET
            framing = MESSAGES if is_socket else self._dialect.get_framing(body_type)
            if framing is not self.framing or framing.starts_like_document:
                self._set_framing(framing, body_type)
        else:
            self._body, self._error_body = Body(head, ERROR_BODY_BYTES), bytearray()
        if sum(map(len, chain(*head.headers))) > limits.header_bytes:
            return self.fail(Failure.LIMIT_EXCEEDED, Cause.HEADER_BYTES)
        if not self._body.readable:
            rule = Rule.UNSUPPORTED_ENCODING if is_success(head) else Rule.HTTP_STATUS
            return self._finalize(ReadOutcome.NOT_READ, rule)
        return []

    def feed(self, data: bytes | bytearray | memoryview) -> list[Event]:
        """Pass the next bytes of the body, with the HTTP framing removed."""
        events: list[Event] = []
        self.parsed.events = events
        try:
            # Nearly every read takes this branch, which is `_read` with two calls inlined.
            if self._has_fast_path and type(data) is bytes and data:
                body = self._body
                size = body.size + len(data)
                if size <= body.limit:
                    body.size = size
                    frames = self._framer.feed(data)
                    parsed_count = self.parser.read_fast_path(frames, 0)
                    if parsed_count < len(frames):
                        self._frames.read_rest(frames, parsed_count)
                    elif (listener := self._frames.listener) and parsed_count:
                        listener.on_fast_path(frames)
                    return events
            if self._body is _NO_BODY and data and not self.verdict:  # `begin` is optional
                self._status.take(Trigger.BODY)
                self._body, self._has_fast_path = Body(None, self.parsed.limits.body_bytes), True
                return StreamMachine.feed(self, data)
            self._read(bytes(memoryview(data)))
        except Halt as halt:
            return self._halt(halt)
        return events

    def end(self) -> list[Event]:
        """Signal a clean EOF: the body ended where its HTTP framing specified."""
        return self._end(is_proven=True)

    def end_of_file(self) -> list[Event]:
        """End a saved body. The end of a file does not prove how the response itself ended."""
        return self._end(is_proven=False)

    def fail(self, failure: Failure, cause: Cause | None = None) -> list[Event]:
        """Signal that connecting or reading failed, timed out or exceeded a transport limit."""
        if failure not in _OUTCOMES:
            raise ValueError(f"failure must be one of: {', '.join(_OUTCOMES)}; got {failure!r}")
        cause = None if cause is None else Cause(cause)
        if self.verdict:
            return []
        self.parsed.events = []
        return self._finalize(_OUTCOMES[failure], _RULES[_OUTCOMES[failure]], cause)

    def cancel(self) -> list[Event]:
        """Signal that the caller has cancelled the call."""
        if self.verdict:
            return []
        self.parsed.events = []
        return self._finalize(ReadOutcome.CANCELLED, None)

    def _set_framing(self, framing: Framing, media_type: str) -> None:
        limits = self.parsed.limits
        self.framing: Framing = framing  # of a stream; it is final once the head has come
        self._framer: Framer = framing.framer(limits.event_bytes)
        is_stream_type = framing.starts_like_document and framing.media_type == media_type
        if not (self._is_streamed or is_stream_type):
            self._framer = DocumentFramer(limits.content_bytes, self._framer)

    def _read(self, data: bytes) -> None:
        if self.verdict or not data:
            return
        for chunk in self._body.decode(data):
            if self._error_body is not None:
                self._error_body += chunk
            elif self._sniffer:
                self._read_sniffed(self._sniffer.feed(chunk))
            else:
                self._frames.read(self._framer.feed(chunk))

    def _read_sniffed(self, data: bytes) -> None:
        if self._sniffer and self._sniffer.is_model:
            self._sniffer, self._has_fast_path = None, not self._body.encoded
            self._frames.read(self._framer.feed(data))

    def _end(self, is_proven: bool) -> list[Event]:
        if self.verdict:
            return []
        self.parsed.events = []
        if self._error_body is not None:
            return self._finalize(ReadOutcome.NOT_READ, Rule.HTTP_STATUS)
        self._eof_seen = is_proven
        if not self._body.is_complete():
            return self._finalize(ReadOutcome.READ_ERROR, Rule.READ_ERROR)
        try:
            if self._sniffer:
                self._read_sniffed(self._sniffer.end())
            if frames := self._framer.end():
                self._frames.read(frames)
            self._frames.end()
        except Halt as halt:
            return self._halt(halt)
        return self._finalize(ReadOutcome.CLEAN_EOF, None)

    def _halt(self, halt: Halt) -> list[Event]:
        if self._error_body is not None:  # the HTTP status takes precedence over how its body ends
            return self._finalize(halt.outcome, Rule.HTTP_STATUS)
        rule = halt.rule if isinstance(halt, InvalidFrame) else _RULES.get(halt.outcome)
        return self._finalize(halt.outcome, rule, halt.cause)

    def _finalize(
        self, outcome: ReadOutcome, rule: Rule | None, cause: Cause | None = None
    ) -> list[Event]:
        """`rule` is the one that stopped the reading, if any did."""
        parsed = self.parsed
        if parsed.awaits_late_error:
            parsed.awaits_late_error = False
            if outcome is ReadOutcome.PROVIDER_ERROR:
                rule = Rule.LATE_ERROR
            elif outcome is not ReadOutcome.CANCELLED:  # the terminal event has already arrived
                outcome, rule, cause = ReadOutcome.DONE_MARKER, None, None
        if outcome is ReadOutcome.DONE_MARKER and not parsed.is_document:
            self._frames.tail.relabel(TailKind.DONE_LITERAL)
        self._has_fast_path = False
        if self._error_body:
            parsed.error = read_error_text(bytes(self._error_body), parsed.limits.depth)
        parsed.close()
        self.parser.close()
        self.snapshot = snapshot = self._create_snapshot(outcome, rule, cause)
        self._frames.listener = None
        decision = decide(snapshot, self._contracts)
        trigger = get_trigger(decision)
        # The verdict comes before the last transition, so that a machine which KeyboardInterrupt
        # stops in here can still be cancelled.
        self.verdict = build_verdict(self._status.after(trigger), decision, snapshot, self.parser)
        self._status.take(trigger)
        # The verdict keeps the parser state.
        events, parsed.events, parsed.frame = parsed.events, [], b""
        events.append(self.verdict)
        return events

    def _create_snapshot(
        self, outcome: ReadOutcome, rule: Rule | None, cause: Cause | None
    ) -> ResponseSnapshot:
        frames, head, parsed = self._frames, self.head, self.parsed
        snapshot = ResponseSnapshot(parsed, self._spec, head, outcome, rule)
        snapshot.dialect = self._dialect
        snapshot.policy = self._policy
        snapshot.cause = cause
        snapshot.continuation = self.continuation
        snapshot.tail_kind = frames.tail.kind
        snapshot.tail_count = frames.tail.count
        snapshot.has_json_outside_data = frames.frame_loss.has_json_outside_data
        snapshot.frame_loss = frames.frame_loss.get_violation()
        snapshot.is_wrong_dialect = frames.is_wrong_dialect()
        snapshot.is_empty = (
            self._eof_seen
            and not (parsed.data_events or self.document)
            and snapshot.tail_kind in (TailKind.NONE, TailKind.COMMENT)
        )
        snapshot.is_relayed = frames.listener is not None
        snapshot.is_non_model = self._sniffer is not None and self._sniffer.has_non_model_output
        snapshot.boundary = body_boundary(head, self._body, self._eof_seen) if head else None
        return snapshot

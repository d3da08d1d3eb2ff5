"""Delivers one call's response to someone else's client, for the guard, the proxy and `Relay`.

Text is forwarded as it comes, and tool calls wait for `finish`. Each write, retry and rejection is
a transition of the table in `states.py`.
"""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from math import inf

from .._dialects import find_dialect
from .._dialects.encoder import ErrorNotice, encode
from .._dialects.joiner import Joiner
from .._http.head import ResponseHead, declared_length, is_success
from .._response.machine import StreamMachine
from .._types.enums import Cause, Failure, ReadOutcome
from .._types.options import CallOptions
from .._types.spec import CallSpec
from .._validator.contract import RouteContract
from .._validator.decision import is_forwarded_unchanged, is_resumable_truncation
from .._validator.turn import LazyTurn
from .._validator.verdict import Event, Verdict, invites_retry
from .advice import get_advice
from .attempt import Attempt, NewBody, Resumption
from .client_traits import ClientTraits
from .errors import MAX_HTTP_STATUS, OK, describe_rejection, is_redirect
from .joining import JoinStage, parse_joined_stream
from .keep_alive import KeepAliveTimer
from .live_events import LiveEvents
from .output import ABORT, END, RAISE, Delay, Output, WriteError, WriteHeaders
from .response_filter import ResponseFilter
from .states import TRANSITIONS, Action, Delivered, DownstreamState

_NOTHING, _CONTENT = DownstreamState.NOTHING, DownstreamState.CONTENT
_PASSTHROUGH = DownstreamState.PASSTHROUGH
_DEFAULT_TRAITS = ClientTraits()
_ERROR_DELAY_SECONDS = 0.2
_CLEAN_ENDS = (ReadOutcome.CLEAN_EOF, ReadOutcome.INVALID_FRAME)  # the connection did not fail


class Mode(Enum):
    GUARD = auto()  # the client is in this process, and a rejection is an exception
    PROXY = auto()  # we write the HTTP response, and have a timer
    RELAY = auto()  # a user's gateway writes it
    CLIENT = auto()  # one of our own clients joins the attempts of a call


class Downstream:
    def __init__(
        self,
        mode: Mode,
        spec: CallSpec,
        options: CallOptions,
        clock: Callable[[], float],
        contracts: Sequence[RouteContract] = (),
        traits: ClientTraits = _DEFAULT_TRAITS,
        live_events: LiveEvents | None = None,
    ) -> None:
        self._mode, self._spec, self._options = mode, spec, options
        self._clock, self._contracts, self._traits = clock, contracts, traits
        self._live_events = live_events
        self._hold = options.hold if spec.streamed or mode is Mode.GUARD else "all"
        self.state = _NOTHING
        self._timer = KeepAliveTimer(clock(), delays_headers=mode is Mode.PROXY)
        self.poll_at = inf
        self.error: WriteError | None = None  # the rejection, once there is one
        # The latest attempt with a 2xx head. A stream's framing goes by its content type, which a
        # later attempt may not have yet, or ever.
        self._accepted: ResponseFilter | None = None
        # In passthrough, the read that decides the verdict waits here until that is stored.
        self._deferred: list[Output] | None = []
        self._remaining_bytes: int | None = None  # of a passthrough body's declared length
        self._joiner: Joiner | None = None
        self._may_join = bool(options.continue_text and options.retries and spec.streamed) and not (
            spec.is_stored or spec.is_background or spec.many_choices or self._hold == "all"
        )
        # Kept for `Verdict.to_messages`, which nobody calls behind a gateway.
        keeps_chunks = self._may_join and mode in (Mode.GUARD, Mode.CLIENT)
        self._joined_chunks: list[bytes] | None = [] if keeps_chunks else None
        self._released: list[bytes] = []  # the release of a joined response, made in advance

    def begin_attempt(self, machine: StreamMachine, attempt: Attempt, may_retry: bool) -> None:
        self.machine, self._change, self._is_retry = machine, attempt.change, attempt.number > 1
        hold = "all" if attempt.continuation else self._hold  # until its anchor is found
        is_changed = type(attempt.change) is NewBody
        needs_join = self._may_join or (is_changed and not self._spec.many_choices)
        join_stage = self._create_join_stage(attempt) if needs_join else None
        self.filter = ResponseFilter(
            machine,
            self._spec,
            self._options,
            hold,
            self._traits,
            is_request_changed=is_changed,
            join_stage=join_stage,
            buffers_finish=self._may_join and join_stage is not None,
        )
        self._output_counter = machine.get_output_counter()
        if self._live_events:
            self._live_events.begin_attempt(attempt, self._joiner)
        # A second start event breaks clients, so the first one waits while a retry may follow.
        self._may_forward_start = hold == "tools" and not may_retry
        is_resumed = self.state is _CONTENT and type(attempt.change) is Resumption
        if self.state is DownstreamState.PLACEHOLDER:
            self.filter.buffer.follows_placeholder = True
        elif is_resumed or (
            self._may_forward_start and not (self._mode is Mode.PROXY and self.state is _NOTHING)
        ):
            self.filter.buffer.start_forwarding()

    def _create_join_stage(self, attempt: Attempt) -> JoinStage | None:
        if not (joiner_type := find_dialect(self._spec.dialect).joiner):
            return None
        self._joiner = self._joiner or joiner_type()
        return JoinStage(self._joiner, attempt, self.machine, self._joined_chunks)

    @property
    def verdict(self) -> Verdict | None:
        """The current attempt's. After a retry its turn is read from the joined stream, so that it
        is what an SDK would send back."""
        verdict, chunks, machine = self.filter.verdict, self._joined_chunks, self.machine
        is_joined = self._is_retry and self.filter.join_stage and machine.document is None
        if chunks is None or not (verdict and verdict.ok and is_joined):
            return verdict
        self._released = self._released or [*self.filter.release(verdict)]
        stream_type = machine.framing.media_type
        parse = partial(parse_joined_stream, self._spec, self._options, stream_type, chunks)
        return replace(verdict, _turn=LazyTurn(parse, verdict.tool_calls))

    @property
    def is_passthrough(self) -> bool:
        return self.state is _PASSTHROUGH

    @property
    def is_body_unchanged(self) -> bool:
        """Whether the client gets the very bytes that the upstream's headers describe."""
        if self._options.observe:
            return not (self.machine.head and self.machine.head.decoded)
        return self.machine.document is not None and self.filter.is_document_unchanged

    def is_blocked(self, verdict: Verdict) -> bool:
        return not self._options.observe and self.filter.is_blocked(verdict)

    # The source calls the next four with the current attempt's response.

    def begin(self, head: ResponseHead) -> list[Output]:
        self.filter.begin(head, is_known_model=self.state is _CONTENT or self._mode is Mode.CLIENT)
        reads_error_body = self._mode in (Mode.RELAY, Mode.CLIENT) and not is_redirect(head)
        if not (is_success(head) or reads_error_body):
            self.filter.end()  # that body is the client's to read
        if self._allows(Action.PASS_THROUGH) and self._should_pass_through(head):
            self._apply(Action.PASS_THROUGH)
            self.poll_at = inf
            if not (head.decoded or self._mode is Mode.RELAY):
                self._remaining_bytes = declared_length(head)
            return self._defer([WriteHeaders(head, is_passthrough=True)])
        if not is_success(head):
            return []
        self._accepted = self.filter
        if self._mode is Mode.PROXY:
            self.poll_at = self._timer.get_idle_deadline()
        if type(self._change) is Resumption and not self.machine.verdict:
            self.machine.replay(self._change.events)
            if self.state is _CONTENT:
                self.filter.take_output()  # which the client has already
        is_live = self.filter.buffer.is_forwarding and self.machine.document is None
        return self._write_headers() if is_live else []

    def feed(self, data: bytes) -> list[Output]:
        """This is on the hot path."""
        if self.state is _PASSTHROUGH:
            return self._pass_through(data)
        events = self.machine.feed(data)
        content, buffer = self.filter.take_output(), self.filter.buffer
        if self._live_events:
            self._live_events.emit(events)
        if content and self.state is not _CONTENT:
            buffer.has_new_events = False
            return self._write(Action.SEND_CONTENT, content)
        output: list[Output] = [content] if content else []
        if not buffer.has_new_events:
            if content:
                self._timer.last_write_at = self._clock()
        elif not self.machine.verdict:  # any `content` may be only comments, which reset no timer
            output += self._write_keep_alive_if_due()
        return output

    def end(self) -> list[Output]:
        self._emit(self.filter.end())
        return self._close_passthrough(is_complete=not self._remaining_bytes)

    def fail(self, failure: Failure, cause: Cause | None = None) -> list[Output]:
        self._emit(self.machine.fail(failure, cause))
        return self._close_passthrough(is_complete=False)

    # Keep-alives.

    @property
    def backoff_poll_seconds(self) -> float:
        """Waking this often also lets a close from another thread end the backoff."""
        return self._timer.get_backoff_interval()

    def poll(self, now: float) -> list[Output]:
        """Return the keep-alive for a client that has had nothing for long."""
        if now < self.poll_at:
            return []
        output: list[Output] = []
        if now >= self._timer.get_idle_deadline():
            if self.filter.buffer.has_new_events and not self.machine.verdict:
                output = self._write_keep_alive_event()
            output = output or self._write_idle_keep_alive()
            self._timer.last_write_at = now
        self.poll_at = self._timer.get_idle_deadline()
        return output

    def poll_in_backoff(self, now: float) -> list[Output]:
        is_due = self._timer.is_due(now, self.state is not _NOTHING, is_backoff=True)
        return (is_due and self._write_placeholder()) or self.poll(now)

    def _write_keep_alive_if_due(self) -> list[Output]:
        now, is_writing = self._clock(), self.filter.buffer.is_forwarding
        if not is_writing:
            # A placeholder changes the response's start, so only the model's output hastens one.
            counter = self.machine.get_output_counter()
            is_writing, self._output_counter = counter != self._output_counter, counter
        is_due = is_writing and self._timer.is_due(now, self.state is not _NOTHING, False)
        return self._write_keep_alive_event() if is_due or self._timer.is_idle(now) else []

    def _write_keep_alive_event(self) -> list[Output]:
        buffer = self.filter.buffer
        buffer.has_new_events = False
        self._forward_start_event()
        if not buffer.is_forwarding:
            return self._write_placeholder()
        if content := self.filter.take_output() + self.filter.build_keep_alive():
            return self._write(Action.SEND_CONTENT, content)
        return self._write_placeholder() if self._joiner and self.state is _CONTENT else []

    def _forward_start_event(self) -> None:
        """A keep-alive sends the head, so the start event need no longer wait for an error."""
        if self._may_forward_start and self.state is _NOTHING:
            self.filter.buffer.start_forwarding()

    def _write_placeholder(self) -> list[Output]:
        if not (self._accepted and (self._traits.accepts_placeholders or self.state is _CONTENT)):
            return []
        is_first = self.state not in (DownstreamState.PLACEHOLDER, _CONTENT)
        if not (event := self.filter.encoder.build_placeholder_event(is_first)):
            return []
        data = self._accepted.machine.framing.encode([event])
        if self.state is _CONTENT:
            return self._write(Action.SEND_CONTENT, data)
        self.filter.buffer.follows_placeholder = True
        return self._write(Action.SEND_PLACEHOLDER, data)

    def _write_idle_keep_alive(self) -> list[Output]:
        accepted = self._accepted
        assert accepted  # `poll_at` is not set before that
        if self._spec.streamed or self.state is _CONTENT:
            self._forward_start_event()
            # We do not know what a non-model endpoint's client would make of a comment.
            comment = b"" if accepted.may_be_non_model else accepted.machine.framing.comment
            return self._write(Action.SEND_COMMENT, comment)
        # JSON may begin with blank lines. They cost the client its error status, so it gets them
        # only from an upstream that sends them itself, and whose clients therefore count on them.
        is_padded = (accepted.machine.document or b"")[:1].isspace()
        is_needed = is_padded or self.state is DownstreamState.PADDING
        return self._write(Action.SEND_PADDING, b"\n") if is_needed else []

    # The end of an attempt, and of the call.

    def get_delivered(self) -> Delivered:
        joiner = self._joiner if self._may_join else None
        return Delivered(
            has_headers=self._mode is Mode.CLIENT or self._allows(Action.SEND_CONTENT),
            is_replaceable=self._allows(Action.RETRY),
            is_joinable=self._allows(Action.CONTINUE) and joiner is not None and joiner.is_joinable,
            text="".join(joiner.text_deltas) if joiner else "",
            has_bound_thinking=joiner is not None and joiner.has_bound_thinking,
        )

    def restart(self, verdict: Verdict, following: Attempt) -> list[Output]:
        self._apply(Action.RETRY if self._allows(Action.RETRY) else Action.CONTINUE)
        if self._live_events:
            self._live_events.restart(verdict, following, has_content=self.state is _CONTENT)
        # A client that was given a resumption's error status would start a second job.
        return self._write_headers() if type(following.change) is Resumption else []

    def may_stop_run(self, verdict: Verdict) -> bool:
        """Return whether this verdict may stop the run. For a non-streaming or retrieved response
        only a blocked 2xx one may, so that the SDK can still retry HTTP 429."""
        if self._options.observe or self.filter.is_non_model or self._is_left_to_resume(verdict):
            return False
        if self._spec.streamed and not self._spec.is_fetched:
            return True
        head, snapshot = self.machine.head, self.machine.snapshot
        if not (head and is_success(head)) or verdict.failure is Failure.CANCELLED:
            return False
        return not (snapshot and is_forwarded_unchanged(snapshot))

    def finish(self, verdict: Verdict) -> Iterator[list[Output]]:
        """Yield the rest of the response, or the rejection, by the `verdict` that was stored."""
        deferred, self._deferred = self._deferred, None
        if deferred or self.state is _PASSTHROUGH:
            yield deferred or []
        elif not self.filter.is_blocked(verdict):
            yield from self._release(verdict)
        elif self._is_left_to_resume(verdict):
            yield self._truncate()
        else:
            yield self._reject(verdict)

    def _build_error(self, verdict: Verdict) -> WriteError:
        snapshot = self.machine.snapshot
        assert snapshot
        # A gateway's client cannot choose the upstream's protocol, so it is not advised to.
        advice = get_advice(verdict, snapshot, self._contracts, offers_http2=True)
        is_invited = invites_retry(verdict) and not self._is_left_to_fallback(snapshot.outcome)
        notice = describe_rejection(
            verdict, snapshot, advice, is_invited, self._traits.permanent_status
        )
        body = encode(self.filter.encoder.error_body(notice))
        return WriteError(notice, body, snapshot.head, is_invited, verdict.retry_after)

    def _is_left_to_fallback(self, outcome: ReadOutcome) -> bool:
        if not (self._traits.falls_back_to_document and self._accepted):
            return False
        return self.state is not _CONTENT if self._spec.streamed else outcome in _CLEAN_ENDS

    def encode_error_events(self, notice: ErrorNotice) -> bytes:
        accepted = self._accepted or self.filter
        return accepted.machine.framing.encode(accepted.encoder.error_events(notice))

    def _release(self, verdict: Verdict) -> Iterator[list[Output]]:
        batches = filter(None, self._released or self.filter.release(verdict))
        if self.machine.document is not None and self.state is not _CONTENT:
            document = b"".join(batches)
            if self.state is DownstreamState.PADDING:
                document = document.removeprefix(BOM_UTF8)
            output = self._write_headers(len(document)) + self._write(Action.SEND_CONTENT, document)
        else:
            output = self._write(Action.SEND_CONTENT, next(batches, b""))
            for batch in batches:
                yield from (output, [])  # other calls get a turn between the batches
                output = [batch]
        self._emit(())
        self._apply(Action.COMPLETE)
        yield [*output, END]

    def _is_left_to_resume(self, verdict: Verdict) -> bool:
        """Without `retries`, a background stream's client resumes it by cursor. `Relay` cannot end
        a stream as the upstream did, so it always sends the error event."""
        snapshot = self.machine.snapshot
        if self._options.retries or self._mode is Mode.RELAY or not (snapshot and self._accepted):
            return False
        has_id = self._spec.is_fetched or verdict.response_id is not None
        return has_id and is_resumable_truncation(snapshot, verdict)

    def _truncate(self) -> list[Output]:
        """End the response as the upstream did, less any call."""
        self.filter.buffer.start_forwarding()
        output = self._write(Action.SEND_CONTENT, self.filter.take_output())
        assert self.machine.snapshot
        is_clean = self.machine.snapshot.outcome in _CLEAN_ENDS
        self._apply(Action.COMPLETE if is_clean else Action.ABORT)
        return [*output, END if is_clean else ABORT]

    def _reject(self, verdict: Verdict) -> list[Output]:
        error = self.error = None if self._mode is Mode.GUARD else self._build_error(verdict)
        if self.filter.is_non_model and self._allows(Action.ABORT):
            self._apply(Action.ABORT)  # its client knows no error event of ours
            return [ABORT]
        output = self._write_closing_events(verdict)
        if error is None:
            # SDKs take an exception from `send` for a failed connection, and send again. So the
            # rejection is raised when they read the body.
            output += self._write_headers() if self.machine.head else []
            is_unsent = self._apply(Action.REJECT) is DownstreamState.ERROR_STATUS
            return [*output, ABORT if is_unsent else RAISE]
        is_temporary = invites_retry(verdict) or error.notice.provider_fields
        if (
            self._traits.prefers_error_event
            and is_temporary
            and self._spec.streamed
            and self._accepted
        ):
            output += self._write_headers()
        match self._apply(Action.REJECT):
            case DownstreamState.ERROR_STATUS:
                return [error]
            case DownstreamState.ERROR_EVENT:
                return output + self._write_error_event(error)
            case _:
                return [error.body, ABORT]

    def _write_closing_events(self, verdict: Verdict) -> list[Output]:
        """Some clients retry any error in mid-response, unless they have seen its end."""
        if self.state is not _CONTENT or not self._accepted:
            return []
        events = (
            self.filter.encoder.build_closing_events() if self.machine.parsed.finish_count else []
        )
        if self._joiner and not invites_retry(verdict):
            events += self._joiner.close_blocks()
        return self._write(Action.SEND_CONTENT, self._accepted.machine.framing.encode(events))

    def _write_error_event(self, error: WriteError) -> list[Output]:
        notice, traits = error.notice, self._traits
        if traits.retries_only_aborts and error.is_retryable and not notice.provider_fields:
            return [ABORT]
        if traits.reads_error_alone:
            return [Delay(_ERROR_DELAY_SECONDS), error.body, END]
        close = ABORT if self.filter.encoder.aborts_after_error else END
        return [self.encode_error_events(notice), close]

    # Passthrough.

    def _should_pass_through(self, head: ResponseHead) -> bool:
        if self._mode is Mode.CLIENT:
            return False
        if self._mode is Mode.GUARD:  # which sees the next request too, if the client is redirected
            return self._options.observe or not is_success(head)
        is_error = not (is_success(head) or is_redirect(head))
        is_sendable = head.status <= MAX_HTTP_STATUS or self._mode is Mode.RELAY
        return is_sendable and (is_error or self._options.observe)

    def _pass_through(self, data: bytes) -> list[Output]:
        events = self.machine.feed(data)
        self.filter.take_output()  # which the unchanged bytes replace
        self._emit(events)
        if self._remaining_bytes is not None:
            self._remaining_bytes -= len(data)
            if self._remaining_bytes < 0:  # HTTP/2 can bring more than was declared
                return self.fail(Failure.READ_ERROR)
            if self._remaining_bytes == 0:  # a library that knows the length reads no further
                self.filter.end()
        return self._defer([bytes(data)] if data else [])

    def _close_passthrough(self, is_complete: bool) -> list[Output]:
        if self.state is not _PASSTHROUGH:
            return []
        self._apply(Action.COMPLETE if is_complete else Action.ABORT)
        return self._defer([END if is_complete else ABORT])

    def _defer(self, output: list[Output]) -> list[Output]:
        """A client may stop at the read that decides the verdict, or retry at once, and a run that
        the verdict stops must refuse that retry."""
        if self._deferred is None or not self.machine.verdict:
            return output
        self._deferred += output
        return []

    def _emit(self, events: Iterable[Event]) -> None:
        if self._live_events:
            self._live_events.emit(events)

    # Transitions.

    def _allows(self, action: Action) -> bool:
        return action in TRANSITIONS.get(self.state, ())

    def _apply(self, action: Action) -> DownstreamState:
        self.state = TRANSITIONS[self.state][action]
        return self.state

    def _write_headers(self, content_length: int | None = None) -> list[Output]:
        if not self._allows(Action.SEND_HEADERS):
            return []
        self._apply(Action.SEND_HEADERS)
        # A user's gateway need not give `Relay` the head.
        head = (self._accepted or self.filter).machine.head or ResponseHead(OK, "1.1", ())
        return [WriteHeaders(head, content_length=content_length)]

    def _write(self, action: Action, data: bytes) -> list[Output]:
        output = self._write_headers()
        self._apply(action)
        self._timer.last_write_at = self._clock()
        return [*output, data] if data else output

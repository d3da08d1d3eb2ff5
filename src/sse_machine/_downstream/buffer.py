"""Which events of a stream are forwarded at once, and which are buffered until the verdict.

No byte of a tool call leaves except through `release`. A stream leaves as complete events that the
machine has accepted, encoded again, so an SDK's own decoder cannot read a BOM, a stray line or a
truncated event differently.
"""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Any

from .._dialects.encoder import Encoder
from .._framing.framing import EventFrame, to_named_event
from .._response.machine import StreamMachine
from .._types.enums import Cause, Halt, ReadOutcome
from .._types.events import ToolCall
from .._types.finish import FinishCategory
from .._types.options import HoldOption
from .backlog import Backlog, CallEvents

_BATCH_EVENT_COUNT = 256
# Some routes put one of these on every chunk. Any other category comes only at a response's end.
_MID_STREAM_FINISHES = frozenset({FinishCategory.NATURAL, FinishCategory.OTHER})


class EventBuffer:
    """Listens to one attempt's machine. It forwards nothing until `start_forwarding` is called, or
    the model has output that `hold` lets through.

    `is_sdk` says that one of the providers' own SDKs reads the result. With `buffers_finish` a
    finish reason is buffered too, since nothing could be joined to it.
    """

    def __init__(
        self,
        machine: StreamMachine,
        encoder: Encoder,
        hold: HoldOption,
        is_sdk: bool,
        buffers_finish: bool,
    ) -> None:
        self._machine, self._parsed, self._encoder = machine, machine.parsed, encoder
        self._hold, self._is_sdk, self._buffers_finish = hold, is_sdk, buffers_finish
        self.is_forwarding = False
        self.output: list[bytes] = []  # what can be forwarded now; the owner clears it
        self.has_new_events = False  # an event was buffered; the owner resets it
        self.follows_placeholder = False  # so the start event must be rewritten
        self._backlog = Backlog()
        self._calls = CallEvents(encoder.is_argument_delta)
        self._keep_alive: bytes | None = None
        self._is_text_invalid: bool | None = None  # at the first finish reason
        self._blank_text_size = 0  # how much of the text is known to be white space

    @property
    def size(self) -> int:
        return self._calls.size + self._backlog.size

    def start_forwarding(self) -> None:
        self.is_forwarding, self.has_new_events = True, False
        self.output += self._drain_backlog()

    def stop_forwarding(self) -> None:
        self._hold, self.is_forwarding = "all", False

    def build_keep_alive(self) -> bytes:
        """Return an event of this attempt that adds nothing to it, or `b""` if there is none."""
        if not self._keep_alive:
            return b""
        return self._encode(self._encoder.before_keep_alive()) + self._keep_alive

    def release(self, calls: Sequence[ToolCall]) -> Iterator[bytes]:
        """Yield all that is buffered, with the validated `calls` in canonical form."""
        yield from self._drain_backlog()
        events = self._calls.take()
        turn = self._machine.parser.turn(calls) if calls else []
        released = self._encoder.release(events, calls, turn) if calls else events
        yield from map(self._encode, batched(released, _BATCH_EVENT_COUNT, strict=False))

    # The machine calls the next four as it accepts each frame.

    def on_fast_path(self, frames: list[Any]) -> None:
        events = self._encoder.normalize_fast_path(frames)
        if self._calls.size or self._parsed.tool_seen:
            self._buffer_with_calls(events)
        elif self.is_forwarding:  # `_forward` inlined: this runs for every token
            self.output.append(self._machine.framing.encode(events))
        else:
            self._forward(events)

    def on_event(self, name: bytes, data: bytes) -> None:
        parsed = self._parsed
        if not (parsed.tool_seen or self._may_be_rejected()):
            if self._calls.size:  # the provider has run the buffered calls itself
                self._forward([*self._encoder.release(self._calls.take(), (), [])])
            return self._forward(self._encoder.normalize(name, data))
        if self._keep_alive is None and parsed.tool_seen:
            self._keep_alive = self._encode_keep_alive(data)
        return self._buffer_with_calls(self._encoder.normalize(name, data))

    def on_terminal_event(self, name: bytes, data: bytes) -> None:
        # SDKs stop reading at the terminal event, so it waits for the verdict like a call.
        self._calls.events += self._encoder.normalize(name, data)

    def on_comment(self) -> None:
        if self.is_forwarding and self._machine.document is None:
            self.output.append(self._machine.framing.comment)

    def _may_be_rejected(self) -> bool:
        """Programs stop reading at a finish reason, so one that may be rejected is buffered too."""
        parsed, categories = self._parsed, self._parsed.finish_categories
        if parsed.is_closing_without_reason or categories - _MID_STREAM_FINISHES:
            return True
        if categories and self._buffers_finish:
            return True
        if categories and self._is_text_invalid is None:  # once, since the check is linear
            self._is_text_invalid = self._machine.has_invalid_text() or (
                FinishCategory.OTHER in categories and not parsed.has_answer
            )
        return bool(self._is_text_invalid)

    def _encode(self, events: Sequence[EventFrame]) -> bytes:
        return self._machine.framing.encode(events)

    def _forward(self, events: Sequence[EventFrame]) -> None:
        if self.is_forwarding:
            self.output.append(self._machine.framing.encode(events))
            return
        self._backlog.add(events, self._encode)
        if self._hold != "all" and self._has_visible_output():
            self.start_forwarding()
        else:
            self._note_buffered(events)

    def _buffer_with_calls(self, events: Sequence[EventFrame]) -> None:
        self._calls.add(events)
        self._note_buffered(events)

    def _note_buffered(self, events: Sequence[EventFrame]) -> None:
        if self._calls.size + self._backlog.size > self._parsed.limits.content_bytes:
            raise Halt(ReadOutcome.LIMIT_EXCEEDED, Cause.CONTENT_BYTES)
        if not self.has_new_events:
            # An SDK hides a ping from the timers above it, so that a real stall still trips them.
            is_visible = (to_named_event(each)[0] != b"ping" or not self._is_sdk for each in events)
            self.has_new_events = any(is_visible)

    def _has_visible_output(self) -> bool:
        parsed = self._parsed
        new_text = parsed.text.utf8[self._blank_text_size :]
        self._blank_text_size = len(parsed.text.utf8)
        if parsed.refusal.utf8 or parsed.has_media or new_text.decode(errors="ignore").strip():
            return True
        return self._hold != "thinking" and bool(parsed.thinking.utf8 or parsed.side_output)

    def _drain_backlog(self) -> Iterator[bytes]:
        if self.follows_placeholder:
            self.follows_placeholder = False
            backlog = self._backlog
            backlog.start_events = self._encoder.rewrite_after_placeholder(backlog.start_events)
        return self._backlog.drain(self._encode)

    def _encode_keep_alive(self, first_call_event: bytes) -> bytes:
        event = self._encoder.keep_alive_event(first_call_event)
        if event and not self._is_sdk:
            event = self._encoder.ping or event
        return self._encode([event]) if event else b""

"""The frame dispatcher: classifies frames, decodes the events, and passes them to the dialect's
parser.

No frame is silently skipped. Each is parsed, counted as a comment, recorded as a possible frame
loss, or halts the parsing. A listener receives an event only after the parser has accepted it.
"""

from typing import Any, NamedTuple, NoReturn, Protocol

import msgspec
from msgspec.json import Decoder

from .._dialects import is_known_event
from .._dialects.errors import ERROR_BODY_BYTES, find_error, read_error, read_error_text
from .._dialects.parser import Parser
from .._dialects.state import ParserState
from .._framing.framing import Frame, Mark, NamedEvent
from .._json import exceeds_depth, parse_bounded_object, parse_lazy_object, parse_lenient_object
from .._types.enums import Cause, Halt, ReadOutcome, TailKind
from .._types.limits import MAX_DEPTH
from .._types.rules import InvalidFrame, Rule
from .frame_loss import FrameLossDetector
from .tail import Tail, classify, is_blank, is_keep_alive

_OVERSIZE = {Mark.OVERSIZE: Cause.EVENT_BYTES, Mark.OVERSIZE_DOCUMENT: Cause.CONTENT_BYTES}
_MAX_UNCHECKED_EVENTS = 8
_OPENING_BRACE = ord("{")
_MALFORMED = {
    Mark.TRUNCATED: (TailKind.PARTIAL_FRAME, Rule.TRUNCATED_FRAME),
    Mark.CORRUPT: (TailKind.UNKNOWN, Rule.CORRUPT_FRAME),
}


class Listener(Protocol):
    """Observes a stream frame by frame. Its methods may raise `Halt`."""

    def on_fast_path(self, frames: list[Any]) -> None:
        """A run of events that `Parser.read_fast_path` parsed."""

    def on_event(self, name: bytes, data: bytes) -> None:
        """Any other event."""

    def on_terminal_event(self, name: bytes, data: bytes) -> None:
        """The terminal event."""

    def on_comment(self) -> None:
        """A comment or a keep-alive."""


class _KeepAlive(NamedTuple):
    """A keep-alive that came as data. Later frames may show that it was a malformed frame."""

    kind: TailKind
    tail_count: int
    events_before: int


class FrameDispatcher:
    __slots__ = (
        "_blank_after_finish",
        "_events_before_lines",
        "_has_foreign_event",
        "_has_own_event",
        "_keep_alive",
        "_non_field_lines",
        "_parsed",
        "_parser",
        "_shallow_size",
        "_unchecked",
        "frame_loss",
        "listener",
        "tail",
    )

    def __init__(self, parser: Parser, parsed: ParserState) -> None:
        self._parser = parser
        self._parsed = parsed
        self._shallow_size = min(parsed.shallow_size, MAX_DEPTH)
        self.listener: Listener | None = None
        self.tail = Tail(parsed)
        self.frame_loss = FrameLossDetector(parser, parsed)
        # The last non-field lines with no event between them. They may be an error in plain JSON.
        self._non_field_lines = bytearray()
        self._events_before_lines = 0
        self._keep_alive: _KeepAlive | None = None
        self._blank_after_finish: _KeepAlive | None = None
        self._has_own_event = self._has_foreign_event = False
        # Detecting an event's dialect takes another pass over it, which is unnecessary once there
        # is output.
        self._unchecked: list[NamedEvent] = []

    def is_wrong_dialect(self) -> bool:
        """Parsers skip what they do not know, so another API's response would look empty and ok."""
        parsed = self._parsed
        text, thinking = parsed.text, parsed.thinking
        has_text = (
            text.utf8 or thinking.utf8 or text.pending_surrogate or thinking.pending_surrogate
        )
        if has_text or parsed.tool_seen:
            self._has_own_event = True
        for name, data in self._unchecked:
            if self._has_own_event:
                break
            if fields := parse_lazy_object(data):
                self._has_own_event = self._parser.matches_shape(name, fields)
                if not (self._has_own_event or self._has_foreign_event):
                    self._has_foreign_event = is_known_event(name, fields)
        self._unchecked.clear()
        return self._has_foreign_event and not self._has_own_event

    def read(self, frames: list[Frame]) -> None:
        self.read_rest(frames, self._parser.read_fast_path(frames, 0))

    def read_rest(self, frames: list[Frame], stop: int) -> None:
        """Continue from index `stop`, where `Parser.read_fast_path` stopped."""
        start, count = 0, len(frames)
        while True:
            if self.listener and stop > start:
                self.listener.on_fast_path(frames[start:stop])
            if stop == count:
                return
            frame, start = frames[stop], stop + 1
            if self._parsed.awaits_late_error:
                self._check_late_error(frame)
            elif isinstance(frame, bytes):
                self._read_event(b"", frame)
            elif isinstance(frame[0], bytes):
                self._read_event(frame[0], frame[1])
            else:
                self._read_mark(frame[0], frame[1])
            if start == count:
                return
            stop = self._parser.read_fast_path(frames, start)

    def end(self) -> None:
        """Handle a clean EOF, after the last frames have been parsed."""
        parsed = self._parsed
        self._check_non_field_lines()
        if self._keep_alive and (keep_alive := self._get_trailing_keep_alive()):
            # No event followed it, so it may be a truncated event.
            self._reject_earlier(keep_alive, Rule.TRAILING_KEEP_ALIVE)
        if not parsed.is_document:
            self._parser.end()

    def _check_late_error(self, frame: Frame) -> None:
        """After the terminal event, any frame but an error is ignored."""
        parsed = self._parsed
        name, data = (b"", frame) if isinstance(frame, bytes) else frame
        if name in _OVERSIZE or name in _MALFORMED:  # the frames after it are undefined
            raise Halt(ReadOutcome.DONE_MARKER)
        if name == b"error":
            parsed.halt_on(read_error_text(data, parsed.limits.depth))
        if name is Mark.NAME_ONLY and data == b"error":
            parsed.halt_on(read_error(None))
        if error := find_error(parse_bounded_object(data, parsed.limits.depth)):
            parsed.halt_on(error)

    def _read_event(self, name: bytes, data: bytes) -> None:
        parsed, parser = self._parsed, self._parser
        if name:
            if name == b"error":
                parsed.data_events += 1
                self.tail.relabel(classify(data, parsed.limits.depth))
                parsed.halt_on(read_error_text(data, parsed.limits.depth))
            if name in parser.comment_names:
                return self._read_mark(Mark.COMMENT, b"")
        if (not data or data[0] != _OPENING_BRACE) and data != parser.end_literal:
            if self._is_keep_alive(name, data):
                return self._read_mark(Mark.COMMENT, b"")
            if parser.is_redundant_terminator(data):
                return None
        try:
            chunk = self._decode(name, data, parser.chunk_decoder)
            if name:
                self.frame_loss.has_detached_names = False
            parser.read(name, chunk)
        except Halt as halt:
            if halt.outcome is ReadOutcome.DONE_MARKER:
                # A rejection by one of these steps must not count as the end of the wait.
                awaits_late_error, parsed.awaits_late_error = parsed.awaits_late_error, False
                self._check_non_field_lines()
                self._check_blank_after_finish()
                if self.listener:
                    self.listener.on_terminal_event(name, data)
                if awaits_late_error:
                    parsed.awaits_late_error = True
                    return None
            raise
        if self._blank_after_finish:
            self._check_blank_after_finish()
        # Another dialect's event may hold a call, which this parser has skipped without validation.
        if self.listener and (self._has_own_event or not self.is_wrong_dialect()):
            self.listener.on_event(name, data)
        return None

    def _is_keep_alive(self, name: bytes, data: bytes) -> bool:
        parsed = self._parsed
        if name not in (b"", b"ping"):
            return False
        if is_blank(data):
            # Among a call's fragments it may replace a lost fragment of the arguments.
            if parsed.tool_seen and (not parsed.finish_count or parsed.fragments_after_finish):
                return False
        elif not is_keep_alive(data):
            return False
        kind = TailKind.UNKNOWN_NON_JSON if data.strip() else TailKind.EMPTY_DATA
        keep_alive = _KeepAlive(kind, self.tail.count + 1, parsed.data_events)
        self._keep_alive = self._get_trailing_keep_alive() or keep_alive
        if parsed.tool_seen and is_blank(data) and not self._blank_after_finish:
            self._blank_after_finish = keep_alive
        return True

    def _get_trailing_keep_alive(self) -> _KeepAlive | None:
        """The first keep-alive since the last event, if there was one."""
        last = self._keep_alive
        return last if last and last.events_before == self._parsed.data_events else None

    def _check_blank_after_finish(self) -> None:
        if self._blank_after_finish and self._parsed.fragments_after_finish:
            self._reject_earlier(self._blank_after_finish, Rule.BLANK_DATA_IN_CALL)

    def _reject_earlier(self, keep_alive: _KeepAlive, rule: Rule) -> NoReturn:
        self.tail.rewind(keep_alive.kind, keep_alive.tail_count)
        raise InvalidFrame(rule)

    def _read_mark(self, mark: Mark, value: bytes) -> None:
        if mark is Mark.COMMENT:
            self.tail.add(TailKind.COMMENT)
            self.frame_loss.check_field_value(value)
            if self.listener:
                self.listener.on_comment()
        elif mark is Mark.DOCUMENT:
            self._parsed.is_document, parser = True, self._parser
            parser.read_document(self._decode(b"", value, parser.document_decoder))
        elif mark is Mark.NON_FIELD_LINE:
            self._read_non_field_line(value)
        elif mark in _OVERSIZE:
            raise Halt(ReadOutcome.LIMIT_EXCEEDED, _OVERSIZE[mark])
        elif mark in _MALFORMED:
            tail_kind, rule = _MALFORMED[mark]
            self.tail.add(tail_kind)
            raise InvalidFrame(rule)
        elif mark is not Mark.NAME_ONLY:
            self.frame_loss.check_field_value(value)
        elif value == b"error":
            self._parsed.halt_on(read_error(None))
        else:
            self.frame_loss.check_event_without_data(value)

    def _read_non_field_line(self, line: bytes) -> None:
        parsed = self._parsed
        self.tail.add(TailKind.UNKNOWN)
        if self._events_before_lines != parsed.data_events:
            self._check_non_field_lines()
            self._non_field_lines, self._events_before_lines = bytearray(), parsed.data_events
        self._non_field_lines += line[: ERROR_BODY_BYTES - len(self._non_field_lines)]
        if line.startswith(b"error:"):  # llama.cpp's way to report one
            parsed.halt_on(read_error_text(line.removeprefix(b"error:"), parsed.limits.depth))
        self.frame_loss.check_non_field_line(line)
        if b"{" in line and (error := find_error(parse_bounded_object(line, parsed.limits.depth))):
            parsed.halt_on(error)

    def _check_non_field_lines(self) -> None:
        """Gemini reports an error in mid-stream as indented JSON, with no `data:` before it."""
        if self._non_field_lines:
            text = bytes(self._non_field_lines).strip().removeprefix(b"[").removesuffix(b"]")
            if error := find_error(parse_bounded_object(text, self._parsed.limits.depth)):
                self._parsed.halt_on(error)

    def _decode(self, name: bytes, data: bytes, decoder: Decoder[Any]) -> Any:
        parsed = self._parsed
        parsed.data_events += 1
        parsed.frame = data
        if data == self._parser.end_literal:
            raise Halt(ReadOutcome.DONE_MARKER)
        # A shorter frame is too deep only if it is also invalid, and it cannot overflow the stack.
        if len(data) > self._shallow_size and exceeds_depth(data, parsed.limits.depth):
            self._halt_on_depth()
        if not self._has_own_event:
            if len(self._unchecked) == _MAX_UNCHECKED_EVENTS:
                self.is_wrong_dialect()  # which empties the list
            self._unchecked.append((name, data))
        try:
            return decoder.decode(data)
        except ValueError, RecursionError:
            if exceeds_depth(data, parsed.limits.depth):
                self._halt_on_depth()
            return self._decode_leniently(data, decoder.type)

    def _halt_on_depth(self) -> NoReturn:
        self.tail.relabel(TailKind.UNKNOWN)
        raise Halt(ReadOutcome.LIMIT_EXCEEDED, Cause.DEPTH)

    def _decode_leniently(self, data: bytes, target_type: Any) -> Any:
        """Handle what msgspec rejects: the terminal literal, a JSON extension such as NaN, or a
        malformed frame."""
        if data.strip() == self._parser.end_literal:
            raise Halt(ReadOutcome.DONE_MARKER)
        document = parse_lenient_object(data)
        try:
            return msgspec.convert(document, target_type)
        except ValueError:
            self.tail.relabel(classify(data, self._parsed.limits.depth))
        if error := find_error(document):
            self._parsed.halt_on(error)
        raise InvalidFrame(Rule.MALFORMED_FRAME if document is None else Rule.FIELD_TYPE)

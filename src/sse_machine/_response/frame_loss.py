"""Detects lines that are the remains of a lost frame.

Such a line rejects a response if it lies among a call's fragments, or if it may have held a call.
Elsewhere it is ignored, since gateways send many kinds of keep-alive and diagnostic line.
"""

import re

from .._dialects.parser import Parser
from .._dialects.state import ParserState
from .._json import parse_bounded_object
from .._types.rules import Rule

_KEEP_ALIVE = re.compile(rb"(?i)ping|alive|heart.?beat|noop")
_DATA_FIELD = re.compile(rb"data: ?(?=\{)")
_CALL_FIELD = re.compile(rb'(?i)(?:tool|function)[_-]?(?:call|use)|_call"|"arguments"')
_CALL_EVENT_NAME = re.compile(rb"\Amessage\Z|tool|call|output_item")


class FrameLossDetector:
    __slots__ = (
        "_after_finish",
        "_event_count_at_name",
        "_parsed",
        "_parser",
        "_violation",
        "has_detached_names",
        "has_json_outside_data",
    )

    def __init__(self, parser: Parser, parsed: ParserState) -> None:
        self._parser, self._parsed = parser, parsed
        self._violation: Rule | None = None
        self._after_finish: Rule | None = None  # applies only if call fragments follow the finish
        self._event_count_at_name = -1
        # Some proxies add a blank line after every line, which separates `event:` from `data:`.
        self.has_detached_names = False
        self.has_json_outside_data = False

    def get_violation(self) -> Rule | None:
        return self._violation or (
            self._after_finish if self._parsed.fragments_after_finish else None
        )

    def check_non_field_line(self, line: bytes) -> None:
        self.has_json_outside_data |= b"{" in line
        if b"{" in line or b"}" in line:
            self._record(Rule.NON_FIELD_LINE, self._may_hold_call(line[max(0, line.find(b"{")) :]))
        elif line.strip() and not _KEEP_ALIVE.search(line):
            self._record(Rule.NON_FIELD_LINE, may_hold_call=False)

    def check_field_value(self, value: bytes) -> None:
        """A comment, `id`, `retry` or `event` line without its line end absorbs the next line."""
        if found := _DATA_FIELD.search(value):
            data = value[found.end() :]
            event = parse_bounded_object(data, self._parsed.limits.depth)
            # A comment such as `: metadata: {...}` has an object that is no event.
            if event is None or self._parser.matches_shape(b"", event):
                self._record(Rule.ABSORBED_DATA_LINE, self._may_hold_call(data))
        elif value.count(b"}") > value.count(b"{"):  # the rest of a frame, from a colon in it
            self._record(Rule.NON_FIELD_LINE, self._may_hold_call(value))

    def check_event_without_data(self, name: bytes) -> None:
        self.check_field_value(name)
        if _KEEP_ALIVE.search(name):
            return
        event_count = self._parsed.data_events
        self.has_detached_names |= event_count == 0
        if not self.has_detached_names or event_count == self._event_count_at_name:
            may_hold_call = not self._parsed.finish_count and bool(_CALL_EVENT_NAME.search(name))
            self._record(Rule.EVENT_WITHOUT_DATA, may_hold_call)
        self._event_count_at_name = event_count

    def _may_hold_call(self, data: bytes) -> bool:
        """A partial object may have held one, unless the finish reason has already arrived."""
        parsed = self._parsed
        if _CALL_FIELD.search(data):
            return True
        return not parsed.finish_count and parse_bounded_object(data, parsed.limits.depth) is None

    def _record(self, rule: Rule, may_hold_call: bool) -> None:
        parsed = self._parsed
        if may_hold_call or (parsed.tool_seen and not parsed.finish_count):
            self._violation = self._violation or rule
        elif parsed.tool_seen:
            self._after_finish = rule

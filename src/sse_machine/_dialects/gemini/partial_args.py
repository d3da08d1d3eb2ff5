"""Builds a call's arguments from Vertex's `partialArgs`, each of which is a value at a JSON path.

Nothing is guessed: an entry that would overwrite a value, or leave a gap in an array, is rejected.
So an array grows by one item at a time, and memory depends on the bytes received, never on an index
in a path.
"""

import json
import re
from itertools import pairwise
from json.encoder import encode_basestring
from typing import Any

from ..._json import encode_json_text, join_surrogates
from ..._types.enums import Cause, Halt, ReadOutcome
from ..._types.rules import InvalidFrame, Rule
from ..content import Budget, Text
from .keys import field, get_spellings

Path = tuple[str | int, ...]

# The RFC allows few characters after a dot. Any key is accepted there, up to the next segment.
_PATH_SEGMENT = re.compile(
    r"""\.[^.\[]+|\[(?:(?P<index>[0-9]{1,9})|(?P<quoted>'[^']*'|"[^"]*"))\]"""
)
_VALUE_TYPES = {"stringValue": (str,), "numberValue": (int, float), "boolValue": (bool,)}
_ABSENT: Any = object()  # a sentinel, since `None` is JSON's null
_VALUE_OVERHEAD = 256  # approximate bytes of memory for each field or item
_ARRAY_END = "[]"  # after an array's path, in an entry without a value


class InvalidPartialArgument(Exception):
    """A `partialArgs` entry conflicts with the arguments so far, which makes them invalid."""


class PartialArguments:
    __slots__ = (
        "_budget",
        "_depth",
        "_last_parsed",
        "_last_path",
        "_open_strings",
        "_root",
        "_size",
    )

    def __init__(self, budget: Budget, depth: int) -> None:
        self._budget = budget
        self._depth = depth
        self._size = 0  # bytes charged to the budget
        self._root: dict[str, Any] = {}
        self._open_strings: set[Text] = set()  # strings that set `willContinue`
        self._last_path: Path = ()  # of the last value that began
        self._last_parsed: tuple[str, Path] | None = None  # a string's entries repeat their path

    @property
    def has_open_string(self) -> bool:
        return bool(self._open_strings)

    def add(self, partial_arg: dict[str, Any]) -> str:
        """Apply one entry, and return its JSON text.

        While entries arrive in document order, as Vertex sends them, these texts and
        `get_closing_brackets` join into exactly the arguments. They are for display, and are never
        validated.
        """
        json_path, value = field(partial_arg, "jsonPath"), _read_value(partial_arg)
        will_continue, remaining_bytes = is_continued(partial_arg), self._budget.remaining_bytes
        if not isinstance(json_path, str):
            raise InvalidPartialArgument
        if value is _ABSENT and json_path.endswith(_ARRAY_END):
            visible_text = self._end_array(json_path.removesuffix(_ARRAY_END))
        elif value is _ABSENT or isinstance(value, str):
            visible_text = self._add_to_string(json_path, value, will_continue)
        else:
            visible_text = self._insert_value(
                self._require_path(json_path), value
            ) + encode_json_text(value)
        self._size += remaining_bytes - self._budget.remaining_bytes
        return visible_text

    def get_closing_brackets(self) -> str:
        """The brackets that the displayed text still lacks."""
        return _build_closing_brackets(self._last_path)

    def finish(self) -> str:
        """The arguments as JSON text. They are kept as that from here on, and not counted twice."""
        self._budget.remaining_bytes += self._size
        return json.dumps(self._root, ensure_ascii=False, separators=(",", ":"), default=str)

    def _end_array(self, json_path: str) -> str:
        """An array that ends before any item has come is an empty one."""
        path = self._require_path(json_path)
        found = self._find_value(path)
        return "" if isinstance(found, list) else self._insert_value(path, []) + "[]"

    def _add_to_string(self, json_path: str, partial_arg: Any, will_continue: bool) -> str:
        """The entry that closes a string may have no value, but the one that opens it must."""
        path = self._require_path(json_path)
        string, visible_text = self._find_value(path), ""
        if string is _ABSENT and partial_arg is not _ABSENT:
            string = Text(self._budget)
            visible_text = self._insert_value(path, string) + '"'
            self._open_strings.add(string)
        elif not (isinstance(string, Text) and string in self._open_strings):
            raise InvalidPartialArgument
        if partial_arg is not _ABSENT:
            visible_text += encode_basestring(string.add(partial_arg))[1:-1]
        if will_continue:
            return visible_text
        if string.pending_surrogate or string.has_lone_surrogate:
            raise InvalidPartialArgument
        self._open_strings.remove(string)
        return visible_text + '"'

    def _require_path(self, json_path: str) -> Path:
        if self._last_parsed and self._last_parsed[0] == json_path:
            return self._last_parsed[1]
        if not (path := parse_path(json_path, self._depth)):
            raise InvalidPartialArgument
        self._last_parsed = json_path, path
        return path

    def _find_value(self, path: Path) -> Any:
        node: Any = self._root
        for segment in path:
            if not _has_child(node, segment):
                return _ABSENT
            node = node[segment]
        return node

    def _insert_value(self, path: Path, value: object) -> str:
        """Insert `value` at the unused `path`, and return the JSON text that precedes it."""
        node: Any = self._root
        for segment, next_segment in pairwise(path):
            if not _has_child(node, segment):
                self._add_child(node, segment, {} if isinstance(next_segment, str) else [])
            node = node[segment]
        if _has_child(node, path[-1]):
            raise InvalidPartialArgument
        self._add_child(node, path[-1], value)
        previous_path, self._last_path = self._last_path, path
        return _build_separator(previous_path, path)

    def _add_child(self, node: Any, segment: str | int, value: object) -> None:
        digits = value.bit_length() // 3 if isinstance(value, int) else 0
        self._budget.spend(_VALUE_OVERHEAD + len(str(segment)) + digits)
        if isinstance(segment, str):
            node[segment] = value
        elif segment == len(node):
            node.append(value)
        else:
            raise InvalidPartialArgument


def _has_child(node: object, segment: str | int) -> bool:
    if isinstance(node, dict) and isinstance(segment, str):
        return segment in node
    if isinstance(node, list) and isinstance(segment, int):
        return segment < len(node)
    raise InvalidPartialArgument


def is_continued(fields: dict[str, Any]) -> bool:
    """Whether a call or a `partialArgs` entry sets `willContinue`."""
    flag = field(fields, "willContinue")
    if not (flag is None or isinstance(flag, bool)):
        raise InvalidFrame(Rule.FIELD_TYPE)
    return bool(flag)


def _read_value(partial_arg: dict[str, Any]) -> Any:
    values = []
    for key, types in _VALUE_TYPES.items():
        if (value := field(partial_arg, key)) is not None:
            if type(value) not in types:
                raise InvalidFrame(Rule.FIELD_TYPE)
            values.append(value)
    if len(values) > 1:
        raise InvalidPartialArgument
    # A null is written as `"nullValue": null` or as `"NULL_VALUE"`, so only its key shows it.
    is_null = not partial_arg.keys().isdisjoint(get_spellings("nullValue"))
    return values[0] if values else None if is_null else _ABSENT


def _build_separator(previous_path: Path, path: Path) -> str:
    """The JSON text that leads from the value at one path to the value at the next."""
    pairs = enumerate(zip(previous_path, path, strict=False))
    common_length = next((count for count, (old, new) in pairs if old != new), 0)
    segments = [
        "[" if isinstance(segment, int) else "{" + encode_json_text(segment) + ":"
        for segment in path[common_length:]
    ]
    text = join_surrogates("".join(segments))
    return (
        _build_closing_brackets(previous_path[common_length + 1 :]) + "," + text[1:]
        if previous_path
        else text
    )


def _build_closing_brackets(path: Path) -> str:
    return "".join("]" if isinstance(segment, int) else "}" for segment in reversed(path))


def parse_path(json_path: str, depth: int) -> Path | None:
    """The segments after `$`, or `None` if there are none or they are invalid.

    Only the name and index selectors of RFC 9535 are supported. Any other path is rejected, since
    skipping a segment would insert a value at the wrong path.
    """
    if not json_path.startswith("$"):
        return None
    # A pattern that matched escapes would need memory for each. The spaces preserve every offset.
    masked = json_path.replace("\\\\", "  ").replace("\\'", "  ").replace('\\"', "  ")
    path: list[str | int] = []
    offset = 1
    while offset < len(json_path):
        if not (segment := _PATH_SEGMENT.match(masked, offset)):
            return None
        if len(path) == depth:
            raise Halt(ReadOutcome.LIMIT_EXCEEDED, Cause.DEPTH)
        text, offset = json_path[offset : segment.end()], segment.end()
        if segment["index"]:
            path.append(int(segment["index"]))
        elif not segment["quoted"]:
            path.append(text[1:])
        elif (name := _unescape(text[2:-2])) is not None:
            path.append(name)
        else:
            return None
    return tuple(path) or None


def _unescape(name: str) -> str | None:
    """The escapes are JSON's, except for the quotes."""
    unquoted = name.replace("\\\\", "\\u005c").replace("\\'", "'").replace('\\"', '"')
    try:
        return str(json.loads('"' + unquoted.replace('"', '\\"') + '"', strict=False))
    except ValueError:
        return None

"""Chat chunks for an SDK, which joins fragments by their index and appends every string.

Canonical chunks are forwarded unchanged. Non-canonical fragments are replaced by one complete
fragment per validated call, so the SDK can assemble only what the validator has seen.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Literal

import msgspec
from msgspec import Struct

from ..._framing.framing import EventFrame, NamedEvent
from ..._json import Json
from ..._types.events import ToolCall
from ..encoder import (
    MAX_REPEATED_ID_LENGTH,
    Encoder,
    ErrorNotice,
    build_openai_error,
    encode,
    get_arguments_text,
    parse,
)
from ..parser import Message
from .choices import Choices, message_has_call
from .content import extract_text, get_parts
from .document import split_choices
from .parser import ChatParser
from .reasoning import REASONING_FIELDS, REASONING_KEYS, ends_block, is_redacted

_CHUNK_LABEL = "chat.completion.chunk"  # openai's stream helper skips any other `object`
_MISLABELS = (None, "", "chat.completion")
_TEXT = (str, type(None))
_MAX_ROLES = 1024  # choices whose role is remembered, so that endless indexes take no memory
_DONE = (b"", b"[DONE]")
_ENVELOPE = ("id", "created", "model", "service_tier", "system_fingerprint")


class _DeltaChoice(msgspec.Struct, gc=False):
    delta: dict[str, Any]
    finish_reason: Literal["", None] = None
    usage: Any = None


class _DeltaChunk(msgspec.Struct, gc=False):
    choices: tuple[_DeltaChoice]
    usage: Any = None


_decode_delta_chunk = msgspec.json.Decoder(_DeltaChunk).decode


class ChatEncoder(Encoder):
    def __init__(self, parser: ChatParser) -> None:
        self._parser = parser
        self._has_many_choices = bool(parser.spec and parser.spec.many_choices)
        has_tools = bool(parser.spec and parser.spec.tools)
        self._editor = _DeltaEditor(parser.choices, self._has_many_choices, has_tools)
        self._pending_chunk: Json | None = None  # its choice index is not resolved yet
        self._role_chunk: Json | None = None  # what must come before a keep-alive
        self._is_role_sent = False  # the role was sent, so the buffered chunk loses its own
        self._has_dropped = False  # the relay has dropped an argument delta
        self._dropped_usage: object = None

    def normalize(self, name: bytes, data: bytes) -> list[NamedEvent]:
        """Names are dropped: they mean nothing here, and openai takes some for another API's."""
        if data.strip() == _DONE[1]:  # a chunk that still waits was another choice's
            return [(b"", _encode(self._pending_chunk)), _DONE] if self._pending_chunk else [_DONE]
        chunk, events = parse(data), []
        if not chunk.get("choices"):
            return [(b"", data)]
        if self._parser.choices.waiting:
            self._pending_chunk = chunk
            return []
        if self._pending_chunk:
            self._editor.edit(self._pending_chunk)
            events, self._pending_chunk = [(b"", _encode(self._pending_chunk))], None
        return [*events, (b"", _encode(chunk) if self._editor.edit(chunk) else data)]

    def normalize_fast_path(self, frames: Sequence[EventFrame]) -> Sequence[EventFrame]:
        parser, editor = self._parser, self._editor
        if parser.repeats_role or parser.choices.index or editor.adds_labels or not editor.has_role:
            return super().normalize_fast_path(frames)
        return frames

    def keep_alive_event(self, first_buffered: bytes) -> NamedEvent:
        chunk = parse(first_buffered)
        index = _index_or_zero(self._parser.choices.index) if self._has_many_choices else 0
        if not self._editor.has_role:
            self._role_chunk = _build_chunk(chunk, index, {"role": "assistant"})
        return b"", encode(_build_chunk(chunk, index, {}))

    def before_keep_alive(self) -> list[NamedEvent]:
        """OpenAI's first chunk has both the role and a call's first fragment, and so is buffered.

        After an empty delta with no role before it, LangChain runs nothing and raises no error.
        """
        role_chunk, self._role_chunk = self._role_chunk, None
        self._is_role_sent |= role_chunk is not None
        return [(b"", encode(role_chunk))] if role_chunk else []

    def build_placeholder_event(self, is_first: bool) -> NamedEvent:
        """It has a choice, since most loops read `choices[0]`, and the first one has the role."""
        envelope = {"id": "", "created": 0, "model": ""}
        return b"", encode(_build_chunk(envelope, 0, {"role": "assistant"} if is_first else {}))

    def rewrite_after_placeholder(self, start_events: Sequence[NamedEvent]) -> Sequence[NamedEvent]:
        events = _remove_role(start_events)
        self._is_role_sent = events == list(start_events)  # then the role is on a buffered chunk
        return events

    def is_argument_delta(self, name: bytes, data: bytes) -> bool:
        """Any chunk that has nothing but fragments, since calls are rebuilt from the verdict."""
        try:
            chunk = _decode_delta_chunk(data)
        except ValueError:
            is_delta, usage = False, data != _DONE[1] and parse(data).get("usage")
        else:
            is_delta, usage = _is_only_fragments(chunk.choices[0].delta), chunk.usage
            is_delta = is_delta and not chunk.choices[0].usage
        if usage:  # some providers put it on every chunk, and the last one must reach the SDK
            self._dropped_usage = usage if is_delta else None
        self._has_dropped |= is_delta
        return is_delta

    def release(
        self, buffered: Sequence[NamedEvent], calls: Sequence[ToolCall], turn: list[Message]
    ) -> Iterable[NamedEvent]:
        chunks = buffered[:-1] if buffered[-1] == _DONE else buffered
        terminal_event = buffered[len(chunks) :]
        if self._is_role_sent:
            chunks = _remove_role(chunks)
        if self._has_dropped or not _is_canonical(chunks, calls):
            rebuilt = _rebuild(chunks, turn[0]["tool_calls"], self._dropped_usage)
            return chain(((b"", _encode(chunk)) for chunk in rebuilt), terminal_event)
        return chain(chunks, terminal_event)

    def split_choices(self, document: bytes) -> list[bytes]:
        parsed = self._parser.parsed
        envelope: Json = {}
        if parsed.response_id and len(parsed.response_id) <= MAX_REPEATED_ID_LENGTH:
            envelope["id"] = parsed.response_id
        # With `n`, the usage is a sum over the choices and the token cap is not. Without it, the
        # provider has split one response, as GitHub Copilot does with text and calls.
        if parsed.usage and not self._has_many_choices:
            envelope["usage"] = {"completion_tokens": parsed.usage.output_tokens}
        return split_choices(document, envelope)

    def error_body(self, notice: ErrorNotice) -> Json:
        return {"error": build_openai_error(notice)}

    def error_events(self, notice: ErrorNotice) -> list[NamedEvent]:
        """With `choices` beside it, even empty ones, some clients take this for a chunk."""
        return [(b"", encode(self.error_body(notice)))]


def _encode(chunk: Json) -> bytes:
    """For some providers every chunk is rewritten, and msgspec encodes five times as fast."""
    try:
        return msgspec.json.encode(chunk)
    except ValueError:  # half of a surrogate pair
        return encode(chunk)


def _index_or_zero(index: object) -> int:
    return index if type(index) is int else 0


def _is_only_fragments(delta: Json) -> bool:
    return [key for key, value in delta.items() if value] == ["tool_calls"]


def _remove_role(buffered: Sequence[NamedEvent]) -> list[NamedEvent]:
    """The role is on the first chunk that has a delta."""
    for event_index, (_, data) in enumerate(buffered):
        chunk = parse(data)
        deltas = [choice.get("delta") or {} for choice in chunk.get("choices") or ()]
        if deltas and deltas[0].pop("role", None):
            return [*buffered[:event_index], (b"", _encode(chunk)), *buffered[event_index + 1 :]]
    return list(buffered)


def _build_chunk(chunk: Json, index: int, delta: Json) -> Json:
    envelope = {key: chunk[key] for key in _ENVELOPE if key in chunk}
    choice = {"index": index, "delta": delta, "finish_reason": None}
    return {**envelope, "object": _CHUNK_LABEL, "choices": [choice]}


def _rebuild(buffered: Sequence[NamedEvent], entries: list[Json], usage: object) -> Iterator[Json]:
    """The buffered chunks without fragments, and the complete calls at the first fragment."""
    fragments = [{"index": index, **entry} for index, entry in enumerate(entries)]
    for event_index, (_, data) in enumerate(buffered):
        chunk = parse(data)
        has_fragments = _remove_calls(chunk)
        if usage and event_index == len(buffered) - 1:
            chunk["usage"] = usage
        choices = chunk["choices"]
        has_other_fields = chunk.get("usage") or len(choices) != 1 or _has_content(choices[0])
        if not (has_fragments and fragments):
            yield from [chunk] if has_other_fields or not has_fragments else []
            continue
        calls = [_build_chunk(chunk, 0, {"tool_calls": [each]}) for each in fragments]
        fragments = []
        if choices[0].get("finish_reason"):  # the calls go after its text, and before its finish
            delta, choices[0]["delta"] = choices[0]["delta"], {}
            yield from (_build_chunk(chunk, 0, delta), *calls, chunk)
        else:
            yield from (chunk, *calls)


def _remove_calls(chunk: Json) -> bool:
    """Make a chunk canonical and remove its fragments. Returns whether it had any."""
    choices, has_fragments = chunk.get("choices") or [], False
    for choice in choices:
        has_fragments |= message_has_call(choice.pop("message", None))
        choice.update(index=_index_or_zero(choice.get("index")), delta=choice.get("delta") or {})
        has_fragments |= bool(choice["delta"].pop("tool_calls", None))
    chunk.update(object=_CHUNK_LABEL, choices=choices)
    return has_fragments


def _has_content(choice: Json) -> bool:
    others = (value for key, value in choice.items() if key not in ("index", "delta"))
    return any(others) or any(choice["delta"].values())


class _DeltaEditor:
    """Normalizes the fields of chunks other than calls, in the order in which the SDK gets them.

    An SDK joins deltas by appending every string and by merging lists on their `index`. So a `role`
    on every chunk becomes "assistantassistant", a number instead of text is lost or raises, and a
    choice's index is used as a list index. A chunk that needs no change keeps its bytes.
    """

    def __init__(self, choices: Choices, has_many_choices: bool, has_tools: bool) -> None:
        self._choices = choices
        self._has_many_choices = has_many_choices
        # Without the label, the helper would take our rebuilt calls and not the role before them.
        # The first delta shows whether this provider leaves it out.
        self.adds_labels: bool | None = None if has_tools else False
        self._with_role: set[object] = set()  # the indexes of choices that have had their role
        self.has_role = False  # the validated choice is among them
        self._block_index = -1
        self._is_block_open = False

    def edit(self, chunk: Json) -> bool:
        """Change the chunk in place, and return whether anything had to be changed."""
        is_changed = False
        for choice in chunk["choices"]:
            is_changed |= self._renumber(choice)
            delta = choice.get("delta")
            if delta is not None:
                is_changed |= self._set_label(chunk)
                is_changed |= self._move_role(delta, choice.get("index") or 0)
                is_changed |= _normalize_text(delta)
                if blocks := delta.get("thinking_blocks"):
                    is_changed |= self._number_blocks(blocks)
                if "message" in choice and message_has_call(choice["message"]):  # not validated
                    del choice["message"]
                    is_changed = True
        return is_changed

    def _renumber(self, choice: Json) -> bool:
        """Where one choice was requested, an SDK looks for it at index 0."""
        sent, ours = choice.get("index") or 0, self._choices.index
        if self._has_many_choices:
            return False
        index = 0 if self._choices.may_be_counter or sent == ours else sent or ours
        if index != sent:
            choice["index"] = index
        return index != sent

    def _set_label(self, chunk: Json) -> bool:
        is_mislabelled = chunk.get("object") in _MISLABELS
        if self.adds_labels is None:
            self.adds_labels = is_mislabelled
        if is_changed := self.adds_labels and is_mislabelled:
            chunk["object"] = _CHUNK_LABEL
        return is_changed

    def _move_role(self, delta: Json, index: object) -> bool:
        """LangChain takes a message without a role for one that is not the assistant's."""
        role = delta.get("role")
        if index in self._with_role:
            if role is not None:
                del delta["role"]
            return role is not None
        if len(self._with_role) < _MAX_ROLES:
            self._with_role.add(index)
            self.has_role |= index == (self._choices.index if self._has_many_choices else 0)
        if role and isinstance(role, str):
            return False
        delta["role"] = "assistant"
        return True

    def _number_blocks(self, blocks: object) -> bool:
        """openai's stream helper raises on a second list whose entries have no `index`."""
        is_changed = False
        for block in get_parts(blocks):
            if isinstance(block, dict):
                self._block_index += not self._is_block_open or is_redacted(block)
                self._is_block_open = not ends_block(block)
                is_changed |= "index" not in block
                block.setdefault("index", self._block_index)
        return is_changed


def _normalize_text(delta: Json) -> bool:
    """A list of objects stays as it is: that is Mistral's form, and frameworks read it."""
    non_text_keys = [key for key in REASONING_FIELDS if not isinstance(delta.get(key), _TEXT)]
    for key in non_text_keys:
        delta[key] = extract_text(delta[key], *REASONING_KEYS, is_lenient=True)
    content = delta.get("content")
    if isinstance(content, _TEXT) or (
        isinstance(content, list) and all(isinstance(part, dict) for part in content)
    ):
        return bool(non_text_keys)
    delta["content"] = extract_text(content, "text", is_lenient=True)
    thinking = extract_text(content, "thinking", is_lenient=True)
    if thinking and not any(delta.get(key) for key in REASONING_FIELDS):
        delta["reasoning_content"] = thinking
    return True


# Whether buffered fragments are as OpenAI sends them, so that they can be forwarded unchanged. This
# parses the chunks again, as an SDK would, and shares nothing with the parser. The types express
# most of the rule: a chunk that does not match them is non-canonical.


class _FirstFragment(Struct, gc=False):
    arguments: str
    name: str


class _First(Struct, gc=False):
    """A call's first fragment, which may have further fields such as a signature."""

    index: int
    function: _FirstFragment
    id: str
    type: Literal["function"]


class _Fragment(Struct, gc=False, forbid_unknown_fields=True):
    arguments: str
    name: None = None


class _Next(Struct, gc=False, forbid_unknown_fields=True):
    """Any later one. An SDK appends every string, so an id or a signature may not come again."""

    index: int
    function: _Fragment
    id: None = None
    type: Literal["function"] = "function"  # a null would replace it


class _Delta(Struct, gc=False):
    tool_calls: list[msgspec.Raw] | None = None


class _Choice(Struct, gc=False):
    index: int
    delta: _Delta
    finish_reason: str | None = None


class _Chunk(Struct, gc=False):
    object: Literal["chat.completion.chunk"]  # openai's stream helper skips any other
    choices: list[_Choice]


_decode_chunk = msgspec.json.Decoder(_Chunk).decode
_decode_first = msgspec.json.Decoder(_First).decode
_decode_next = msgspec.json.Decoder(_Next).decode


def _is_canonical(chunks: Sequence[NamedEvent], calls: Sequence[ToolCall]) -> bool:
    """Function calls, one after another and each named once, that add up to the verdict's."""
    expected = [(call.id, call.name, get_arguments_text(call)) for call in calls]
    try:
        return _join_fragments(chunks) == expected
    except ValueError:
        return False


def _join_fragments(chunks: Sequence[NamedEvent]) -> list[tuple[Any, ...]] | None:
    calls: list[tuple[str, str, list[str]]] = []
    has_finished = False
    for _, data in chunks:
        for choice in _decode_chunk(data).choices:
            for fragment in choice.delta.tool_calls or ():
                if has_finished:  # frameworks run the calls when they see a finish reason
                    return None
                try:
                    later = _decode_next(fragment)
                    index, delta_text = later.index, later.function.arguments
                except ValueError:
                    first = _decode_first(fragment)
                    index, delta_text = first.index, first.function.arguments
                    calls.append((first.id, first.function.name, []))
                if not calls or index != len(calls) - 1:
                    return None
                calls[-1][2].append(delta_text)
            if choice.finish_reason:
                has_finished = True
    return [(call_id, name, "".join(fragments)) for call_id, name, fragments in calls]

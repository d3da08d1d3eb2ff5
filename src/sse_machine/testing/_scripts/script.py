"""What a dialect must supply for tests: a model's reply, written as the real service would.

A script shares no code with its dialect's parser, so that each can catch the other's mistakes.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from ..._framing.framing import NamedEvent
from ..._json import encode_json_text, get_field

Json = dict[str, Any]
ScriptedEvent = Json | str  # a string is data that is no JSON, such as `[DONE]`
OVERLOADED = "The scripted provider is overloaded."


@dataclass(frozen=True)
class ReplyCall:
    id: str
    name: str
    pieces: tuple[str, ...]  # of the arguments' JSON text

    @property
    def arguments(self) -> Json:
        """As an object. If they are truncated, an API that sends objects sends `{}`."""
        try:
            arguments: Json = json.loads("".join(self.pieces))
        except ValueError:
            return {}
        return arguments


@dataclass(frozen=True)
class Reply:
    """What a model says, in the deltas in which it says it."""

    thinking: tuple[str, ...]
    text: tuple[str, ...]
    calls: tuple[ReplyCall, ...]
    input_tokens: int
    output_tokens: int
    hit_token_limit: bool = False
    id: str = "scripted"  # what follows the dialect's own prefix in the response's ids
    finish_reason: str | None = None  # in place of the right one; empty for none at all
    signature: str = "scripted-signature"  # of a thinking block in Messages and Converse

    def reason(self, natural: str, with_calls: str, at_limit: str) -> str | None:
        """The finish reason to send, given the dialect's words for each way to end."""
        if self.finish_reason is not None:
            return self.finish_reason or None
        return at_limit if self.hit_token_limit else with_calls if self.calls else natural


class Written(NamedTuple):
    opening: Sequence[ScriptedEvent]  # up to the model's last delta
    closing: Sequence[ScriptedEvent]  # the last of these proves the end
    trailer: Sequence[
        ScriptedEvent
    ] = ()  # what follows the terminal event, and is not needed for it

    def events(self) -> list[Any]:
        return [*self.opening, *self.closing, *self.trailer]

    def without_last(self, key: str, kind: str) -> list[Any]:
        """The events, less the last one whose `key` is `kind`."""
        events = self.events()
        kinds = [get_field(event, key) for event in events]
        del events[max(event_index for event_index, each in enumerate(kinds) if each == kind)]
        return events


class Script(ABC):
    error_event: ClassVar[Json]
    failure_reason = "error"  # a finish reason by which the server says that it failed
    lost_calls_reason = "tool_calls"  # one that speaks of calls, for a response that has none
    # False where a call comes in one event, so that no truncation can fall between its deltas.
    splits_arguments = True
    has_consecutive_indexes = False  # each call is a block, and block indexes have no gaps
    # Ways in which valid providers differ. Each edits all the events and keeps their meaning.
    quirks: Sequence[Callable[[list[Any]], list[Any]]] = ()
    # Quirks that only the terminal event excuses, so that a route contract must refuse them.
    marker_quirks: Sequence[Callable[[list[Any]], list[Any]]] = ()
    # Faults that gateways introduce, for a reply with calls. None may release a call.
    faults: Sequence[Callable[[Reply], list[ScriptedEvent]]] = ()

    @abstractmethod
    def stream(self, reply: Reply) -> Written:
        """With `hit_token_limit`, the last call's deltas may stop early."""

    @abstractmethod
    def document(self, reply: Reply) -> Json:
        """The same reply as a non-streaming response."""

    def malformed_streams(self, reply: Reply) -> Iterator[tuple[str, list[ScriptedEvent]]]:
        """Named forms of a reply with calls that have a terminal event but a detectable loss."""
        if self.has_consecutive_indexes:
            extra_calls = (replace(reply.calls[-1], id=f"{reply.calls[-1].id}_{n}") for n in (1, 2))
            events = self.stream(replace(reply, calls=(*reply.calls, *extra_calls))).events()
            lost_index = max(get_field(event, "index") or 0 for event in events) - 1
            yield (
                "index gap",
                [event for event in events if get_field(event, "index") != lost_index],
            )

    def error_document(self) -> Json:
        """What stands in place of a non-streaming response when the provider fails."""
        return self.error_event

    def to_frame(self, event: ScriptedEvent) -> NamedEvent:
        """By default, an event is named after its `type` if it has one."""
        if isinstance(event, str):
            return b"", event.encode()
        return event.get("type", "").encode(), dump(event)


def dump(value: object) -> bytes:
    # Half of a surrogate pair becomes its escape.
    return encode_json_text(value).encode("utf-8", "backslashreplace")

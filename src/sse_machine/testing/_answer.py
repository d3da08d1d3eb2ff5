"""A scripted response: what a model is scripted to say, apart from any dialect's way of sending it.

The same response always gives the same bytes.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from ._malformed import list_malformed_bodies
from ._scripts.script import Reply, ReplyCall
from ._writing import BodyWriter

# The endings of a `Turn` that come at once and add nothing to its body.
BodyEnding = Literal["clean", "dirty", "reset", "goaway", "short_length"]


@dataclass(frozen=True)
class DamagedStream:
    """A body from which no tool may run, and what is wrong with it.

    `ending` is how the response ends after the body, in `Turn`'s words. The form is the same
    however it ends, so two that differ only in this are equal.
    """

    name: str
    body: bytes = field(repr=False)
    ending: BodyEnding = field(default="clean", compare=False)


@dataclass(frozen=True)
class Answer:
    """A scripted model response. `tool_calls` are (name, arguments), with ids `call_1` and up.

    Text and arguments are streamed `piece_size` characters at a time. With `hit_token_limit`, the
    provider says that the limit stopped the model there. An `id` sets this answer's calls apart
    from another's: with `id="a"` they are `call_a_1` and up. `signature` is that of the thinking
    block in Messages and Converse.
    """

    text: str = ""
    _: KW_ONLY
    tool_calls: Sequence[tuple[str, Mapping[str, Any]]] = ()
    thinking: str = ""
    piece_size: int = 8
    input_tokens: int = 12
    output_tokens: int = 5
    hit_token_limit: bool = False
    id: str = ""
    signature: str = Reply.signature

    def __post_init__(self) -> None:
        if self.piece_size < 1:
            raise ValueError(f"piece_size must be at least 1, got {self.piece_size!r}")

    def events(self, dialect: str = "chat", *, platform: str | None = None) -> list[bytes]:
        """The valid stream, event by event."""
        writer = BodyWriter(dialect, platform)
        return writer.events(writer.script.stream(reply_of(self)))

    def stream(self, dialect: str = "chat", *, platform: str | None = None) -> bytes:
        """The valid stream's body."""
        return b"".join(self.events(dialect, platform=platform))

    def document(self, dialect: str = "chat") -> bytes:
        """The body of the non-streaming response, which a request that asks for no stream gets."""
        return BodyWriter(dialect).document(reply_of(self))

    def damaged(
        self, dialect: str = "chat", *, streamed: bool = True, platform: str | None = None
    ) -> list[DamagedStream]:
        """Each truncation, error, token limit, invented end, lost frame and unparsed call.

        With `streamed=False` they are forms of the non-streaming response.
        """
        forms = list_malformed_bodies(reply_of(self), BodyWriter(dialect, platform), streamed)
        return [DamagedStream(name, make_body()) for name, make_body in forms]


def get_call_id_prefix(answer: Answer) -> str:
    return f"call_{answer.id}_" if answer.id else "call_"


def reply_of(answer: Answer) -> Reply:
    def pieces(text: str) -> tuple[str, ...]:
        size = answer.piece_size
        return tuple(text[start : start + size] for start in range(0, len(text), size))

    prefix = get_call_id_prefix(answer)
    calls = tuple(
        ReplyCall(f"{prefix}{number}", name, pieces(json.dumps(values, ensure_ascii=False)))
        for number, (name, values) in enumerate(answer.tool_calls, 1)
    )
    return Reply(
        pieces(answer.thinking),
        pieces(answer.text),
        calls,
        answer.input_tokens,
        answer.output_tokens,
        answer.hit_token_limit,
        id=f"scripted{answer.id}",
        signature=answer.signature,
    )

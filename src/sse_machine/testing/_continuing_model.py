"""A scripted model that is asked to continue its truncated text, and complies or does not."""

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from .._dialects import find_dialect
from .._dialects.request_format import entries
from .._json import get_field
from .._validator.continuation import ANCHOR_INTRODUCTION
from ._answer import Answer
from ._request import ReceivedRequest
from ._turn import Turn, to_turn

Behavior = Literal[
    "repeat_anchor",
    "restart_before_anchor",
    "restart_after_anchor",
    "add_preamble",
    "paraphrase",
    "add_nothing",
    "omit_calls",
]


@dataclass(frozen=True)
class ContinuingModel:
    """A handler that plays `turn`. For a continuation request, it first rewrites the turn's
    `Answer` according to `behavior`, and raises if the request's text is not a prefix of it."""

    turn: Turn | Answer
    behavior: Behavior = "repeat_anchor"

    def __post_init__(self) -> None:
        if self.behavior not in get_args(Behavior):
            choices = ", ".join(get_args(Behavior))
            raise ValueError(f"behavior must be one of {choices}, got {self.behavior!r}")
        if not isinstance(to_turn(self.turn).body, Answer):
            raise TypeError("turn must be an Answer, or a Turn whose body is one")

    def __call__(self, request: ReceivedRequest) -> Turn:
        turn = to_turn(self.turn)
        if (continuation := parse_continuation(request)) is None:
            return turn
        answer, (forwarded, anchor) = turn.body, continuation
        assert isinstance(answer, Answer)
        end = len(forwarded.rstrip())
        if not (answer.text.startswith(forwarded) and forwarded[:end].endswith(anchor)):
            raise ValueError("the continuation request quotes text that the model did not write")
        remainder = answer.text[end:]
        text = {
            "restart_before_anchor": answer.text,
            "restart_after_anchor": f"{anchor} {answer.text}",
            "add_preamble": f"Sure, I will continue from there.\n\n{anchor}{remainder}",
            "paraphrase": f"As I was saying,{remainder}",
            "add_nothing": anchor,
        }.get(self.behavior, anchor + remainder)
        calls = () if self.behavior in ("add_nothing", "omit_calls") else answer.tool_calls
        return replace(turn, body=replace(answer, text=text, tool_calls=calls))


def parse_continuation(request: ReceivedRequest) -> tuple[str, str] | None:
    """Return the forwarded text and the anchor, if `request` asks for a continuation."""
    input_key = find_dialect(request.dialect or "chat").requests.input_key
    texts = [*map(_get_text, entries(get_field(request.body, input_key))[-2:])]
    if len(texts) < 2 or ANCHOR_INTRODUCTION not in texts[1]:
        return None
    return texts[0], texts[1].partition(ANCHOR_INTRODUCTION)[2]


def _get_text(message: Any) -> str:
    content = message.get("content") or message.get("parts")
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or "" for part in entries(content))

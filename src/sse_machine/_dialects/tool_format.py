"""A dialect's tool format: how to declare a function, and how to encode a call's result.

Providers reject a conversation in which a call has no result, so `results` omits none.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from .._types.events import ToolCall
from .._types.spec import Schema
from .parser import Message
from .request_format import Body

OPENAI_STRICT = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "format", "minItems", "maxItems"),
)


def flatten_name(namespace: str | None, name: str) -> str:
    """A tool's name in an API that has no namespaces."""
    return f"{namespace}__{name}" if namespace else name


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    description: str
    schema: Schema
    strict: bool = False
    namespace: str | None = None

    @property
    def label(self) -> Message:
        """The flat name and, unless it is empty, the description: every API spells these alike."""
        about = {"description": self.description} if self.description else {}
        return {"name": flatten_name(self.namespace, self.name), **about}


@dataclass(frozen=True, slots=True)
class ToolResult:
    call: ToolCall
    content: str
    is_error: bool = False


@dataclass(frozen=True, slots=True)
class SentResult:
    """A tool result parsed from a client's request. Some APIs give it no call id."""

    id: str | None
    content: str


def build_sent_result(call_id: object, content: object) -> SentResult:
    text = content if isinstance(content, str) else json.dumps(content)
    return SentResult(call_id if isinstance(call_id, str) else None, text)


class ToolFormat(ABC):
    # The constraints that strict mode accepts. The toolbox moves any other into the description.
    strict_keywords: tuple[str, ...] = ("format",)
    # Whether strict mode accepts optional properties, and a schema that refers to itself.
    strict_takes_optional = False
    strict_takes_recursion = True

    @abstractmethod
    def declare(self, functions: Sequence[Function]) -> list[Message]:
        """The list of tools for a request."""

    def build_request_fields(self, declarations: list[Message]) -> Message:
        """That list as fields of a request's body."""
        return {"tools": declarations}

    @abstractmethod
    def results(self, results: Sequence[ToolResult]) -> list[Message]:
        """The messages that follow the assistant's turn, with one result for each call."""

    def build_turn_results(
        self, turn: Sequence[Message], results: Sequence[ToolResult]
    ) -> list[Message]:
        """`results`, for an API in which a result repeats something from the assistant's turn."""
        return self.results(results)

    @abstractmethod
    def find_results(self, body: Body) -> list[SentResult]:
        """The results in a request, in order. The body may hold anything, so this never raises."""

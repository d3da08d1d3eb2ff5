"""How Converse declares a function and encodes a result.

All the results of a turn go in one user message, because the API looks for them only there.
"""

from collections.abc import Sequence

from ..parser import Message
from ..request_format import Body, entries
from ..tool_format import Function, SentResult, ToolFormat, ToolResult, build_sent_result

_NO_OUTPUT = "(no output)"  # the API rejects blank text


class ConverseTools(ToolFormat):
    # A request may have only 16 unions, so none is spent on making a parameter nullable.
    strict_takes_optional = True
    strict_takes_recursion = False

    def declare(self, functions: Sequence[Function]) -> list[Message]:
        return [
            {
                "toolSpec": {**each.label, "inputSchema": {"json": each.schema}}
                | ({"strict": True} if each.strict else {})
            }
            for each in functions
        ]

    def build_request_fields(self, declarations: list[Message]) -> Message:
        """The API rejects a `toolConfig` without tools."""
        return {"toolConfig": {"tools": declarations}} if declarations else {}

    def results(self, results: Sequence[ToolResult]) -> list[Message]:
        blocks = [{"toolResult": _build_result(each)} for each in results]
        return [{"role": "user", "content": blocks}] if blocks else []

    def find_results(self, body: Body) -> list[SentResult]:
        return [
            build_sent_result(result.get("toolUseId"), _get_text(result.get("content")))
            for message in entries(body.get("messages"))
            for result in entries(
                [each.get("toolResult") for each in entries(message.get("content"))]
            )
        ]


def _build_result(result: ToolResult) -> Message:
    """Only some model families accept a `status`, so only the text indicates an error."""
    text = result.content if result.content.strip() else _NO_OUTPUT
    return {"toolUseId": result.call.id, "content": [{"text": text}]}


def _get_text(content: object) -> object:
    parts = entries(content)
    return parts[0].get("text", content) if len(parts) == 1 else content

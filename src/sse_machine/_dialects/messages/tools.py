"""How Messages declares a function and encodes a result.

All the results of a turn go in one user message, because the API looks for them only there. The
result of a call to one of Anthropic's toolsets names that toolset, as the call did.
"""

from collections.abc import Sequence

from ..parser import Message
from ..request_format import Body, entries
from ..tool_format import Function, SentResult, ToolFormat, ToolResult, build_sent_result


class MessagesTools(ToolFormat):
    # A request may have only 16 unions, so none is spent on making a parameter nullable.
    strict_takes_optional = True
    strict_takes_recursion = False

    def declare(self, functions: Sequence[Function]) -> list[Message]:
        return [
            {**each.label, "input_schema": each.schema} | ({"strict": True} if each.strict else {})
            for each in functions
        ]

    def results(self, results: Sequence[ToolResult]) -> list[Message]:
        blocks = [
            {"type": "tool_result", "tool_use_id": each.call.id, "content": each.content}
            | ({"toolset_name": each.call.namespace} if each.call.namespace else {})
            | ({"is_error": True} if each.is_error else {})
            for each in results
        ]
        return [{"role": "user", "content": blocks}] if blocks else []

    def find_results(self, body: Body) -> list[SentResult]:
        return [
            build_sent_result(block.get("tool_use_id"), block.get("content"))
            for message in entries(body.get("messages"))
            for block in entries(message.get("content"))
            if block.get("type") == "tool_result"
        ]

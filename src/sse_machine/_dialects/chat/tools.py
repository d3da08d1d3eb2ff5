"""How chat declares a function and encodes a result.

`strict` is sent only where it is true, because some compatible servers reject the field.
"""

from collections.abc import Sequence

from ..parser import Message
from ..request_format import Body, entries
from ..tool_format import (
    OPENAI_STRICT,
    Function,
    SentResult,
    ToolFormat,
    ToolResult,
    build_sent_result,
)


class ChatTools(ToolFormat):
    strict_keywords: tuple[str, ...] = OPENAI_STRICT

    def declare(self, functions: Sequence[Function]) -> list[Message]:
        return [
            {
                "type": "function",
                "function": {**each.label, "parameters": each.schema}
                | ({"strict": True} if each.strict else {}),
            }
            for each in functions
        ]

    def results(self, results: Sequence[ToolResult]) -> list[Message]:
        return [
            {"role": "tool", "tool_call_id": each.call.id, "content": each.content}
            for each in results
        ]

    def find_results(self, body: Body) -> list[SentResult]:
        return [
            build_sent_result(message.get("tool_call_id"), message.get("content"))
            for message in entries(body.get("messages"))
            if message.get("role") in ("tool", "function")
        ]

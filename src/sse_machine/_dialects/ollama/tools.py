"""How Ollama declares a function and encodes a result."""

from collections.abc import Sequence

from ..parser import Message
from ..request_format import Body, entries
from ..tool_format import Function, SentResult, ToolFormat, ToolResult, build_sent_result


class OllamaTools(ToolFormat):
    def declare(self, functions: Sequence[Function]) -> list[Message]:
        return [
            {"type": "function", "function": {**each.label, "parameters": each.schema}}
            for each in functions
        ]

    def results(self, results: Sequence[ToolResult]) -> list[Message]:
        """Older servers give no ids, and match a result to its call by name and order."""
        return [
            {"role": "tool", "tool_name": each.call.name, "content": each.content}
            | ({"tool_call_id": each.call.id} if each.call.id else {})
            for each in results
        ]

    def find_results(self, body: Body) -> list[SentResult]:
        return [
            build_sent_result(message.get("tool_call_id"), message.get("content"))
            for message in entries(body.get("messages"))
            if message.get("role") == "tool"
        ]

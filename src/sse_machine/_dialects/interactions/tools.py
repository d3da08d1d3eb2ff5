"""How Interactions declares a function and encodes a result. Each result is a step of the input."""

from collections.abc import Sequence

from ..parser import Message
from ..request_format import Body, entries
from ..tool_format import Function, SentResult, ToolFormat, ToolResult, build_sent_result
from .steps import RESULT


class InteractionsTools(ToolFormat):
    def declare(self, functions: Sequence[Function]) -> list[Message]:
        return [{"type": "function", **each.label, "parameters": each.schema} for each in functions]

    def results(self, results: Sequence[ToolResult]) -> list[Message]:
        return [
            {
                "type": RESULT,
                "call_id": each.call.id,
                "name": each.call.name,
                "result": each.content,
                "is_error": each.is_error,
            }
            for each in results
        ]

    def find_results(self, body: Body) -> list[SentResult]:
        return [
            build_sent_result(step.get("call_id"), step.get("result"))
            for step in entries(body.get("input"))
            if step.get("type") == RESULT
        ]

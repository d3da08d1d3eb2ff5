"""How Gemini declares a function and encodes a result."""

from collections.abc import Sequence

from ..parser import Message
from ..request_format import Body, entries
from ..tool_format import Function, SentResult, ToolFormat, ToolResult, build_sent_result
from .keys import field


class GeminiTools(ToolFormat):
    def declare(self, functions: Sequence[Function]) -> list[Message]:
        """`parameters` accepts only part of JSON Schema, and rejects `additionalProperties`."""
        declarations = [{**each.label, "parametersJsonSchema": each.schema} for each in functions]
        return [{"functionDeclarations": declarations}] if declarations else []

    def results(self, results: Sequence[ToolResult]) -> list[Message]:
        """The API requires the results of one turn's calls together in one message."""
        parts = [{"functionResponse": _build_function_response(each)} for each in results]
        return [{"role": "user", "parts": parts}] if parts else []

    def find_results(self, body: Body) -> list[SentResult]:
        turns = entries(body.get("contents"))
        parts = [part for turn in turns for part in entries(turn.get("parts"))]
        responses = entries([field(part, "functionResponse") for part in parts])
        return [
            build_sent_result(each.get("id"), _unwrap_response(each.get("response")))
            for each in responses
        ]


def _unwrap_response(response: object) -> object:
    """A response must be an object, so each library wraps a plain result in a key of its own."""
    if isinstance(response, dict) and len(response) == 1:
        return next(iter(response.values()))
    return response


def _build_function_response(result: ToolResult) -> Message:
    call, key = result.call, "error" if result.is_error else "output"
    identity = {"id": call.id, "name": call.name} if call.id else {"name": call.name}
    return {**identity, "response": {key: result.content}}

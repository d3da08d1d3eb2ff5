"""How Responses declares a function and encodes a result.

Each kind of call has its own kind of result, and the API rejects a request with any other.
"""

from collections.abc import Sequence

from ..._types.enums import ToolKind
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
from .events import APPROVAL

# A computer call accepts only a screenshot as its result. This one is a single blank pixel.
_BLANK_SCREEN = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAAC0lEQVR4nGNgAAIAAAUAAXpe"
    "qz8AAAAASUVORK5CYII="
)


class ResponsesTools(ToolFormat):
    strict_keywords = OPENAI_STRICT

    def declare(self, functions: Sequence[Function]) -> list[Message]:
        tools: list[Message] = []
        namespaces: dict[str, list[Message]] = {}
        for each in functions:
            if each.namespace and each.namespace not in namespaces:
                fields = namespaces[each.namespace] = []
                identity = {"name": each.namespace, "description": f"The {each.namespace} tools."}
                tools.append({"type": "namespace", **identity, "tools": fields})
            # If `strict` is omitted, this API makes every optional parameter required.
            tool = {"type": "function", **each.label, "name": each.name}
            tool |= {"parameters": each.schema, "strict": each.strict}
            namespaces.get(each.namespace or "", tools).append(tool)
        return tools

    def results(self, results: Sequence[ToolResult]) -> list[Message]:
        return [*map(_build_result, results)]

    def build_turn_results(
        self, turn: Sequence[Message], results: Sequence[ToolResult]
    ) -> list[Message]:
        """A call that the model's own program made has a `caller`, to which its result returns."""
        callers = {item.get("call_id"): item["caller"] for item in turn if item.get("caller")}
        return [
            message | ({"caller": callers[each.call.id]} if each.call.id in callers else {})
            for each, message in zip(results, self.results(results), strict=True)
        ]

    def find_results(self, body: Body) -> list[SentResult]:
        return [
            build_sent_result(item.get("call_id"), item.get("output"))
            for item in entries(body.get("input"))
            if str(item.get("type")).endswith("_call_output")
        ]


def _build_result(result: ToolResult) -> Message:
    call = result.call
    if call.kind is ToolKind.BUILTIN and call.name == APPROVAL:  # the toolbox approves nothing
        refusal = {"approve": False, "reason": result.content}
        return {"type": "mcp_approval_response", "approval_request_id": call.id, **refusal}
    return _build_output(result) | {"call_id": call.id}


def _build_output(result: ToolResult) -> Message:
    call, text = result.call, result.content
    if call.kind is not ToolKind.BUILTIN:
        kind = "custom_tool_call" if call.kind is ToolKind.CUSTOM else "function_call"
        return {"type": f"{kind}_output", "output": text}
    outcome = {"type": "exit", "exit_code": int(result.is_error)}
    streams = {"stdout": "", "stderr": ""} | {"stderr" if result.is_error else "stdout": text}
    by_client = {"execution": "client", "status": "completed"}
    fields: dict[str, Message] = {
        "shell_call": {"output": [{**streams, "outcome": outcome}]},
        "local_shell_call": {"output": text},
        "apply_patch_call": {
            "status": "failed" if result.is_error else "completed",
            "output": text,
        },
        "computer_call": {
            "status": "incomplete",
            "output": {"type": "computer_screenshot", "image_url": _BLANK_SCREEN},
        },
        "tool_search_call": {"type": "tool_search_output", **by_client, "tools": []},
        "video_read_call": {**by_client, "output": text},
    }
    return {"type": f"{call.name}_output", **fields.get(call.name, {"output": text})}

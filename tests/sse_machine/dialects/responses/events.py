"""Builders of Responses events, and a request that declares tools of each kind."""

from functools import partial

from sse_machine import Request
from tests import support
from tests.sse_machine.dialects.chat.sdk import build_sdk_client
from tests.support import BASE_URL, data

TOOLS = [
    {"type": "namespace", "name": "files", "tools": [{"type": "function", "name": "now"}]},
    {"type": "custom", "name": "shell"},
    {"type": "x_search"},
]
REQUEST = Request(BASE_URL, {"tools": TOOLS}, dialect="responses")
validate_response = partial(support.validate_response, request=REQUEST)

CALL = {"type": "function_call", "id": "f1", "call_id": "c1", "name": "rm", "arguments": '{"a": 1}'}
SHELL = {"type": "custom_tool_call", "call_id": "c1", "name": "shell", "input": "ls"}
CLICK = {"type": "computer_call", "id": "k1", "call_id": "c1", "action": {"type": "click"}}
MESSAGE = {"type": "message", "id": "m1", "content": [{"type": "output_text", "text": "Hi"}]}


def event(kind, **fields):
    return data({"type": f"response.{kind}", "output_index": 0, **fields})


def build_item_added(item=CALL, **fields):
    return event("output_item.added", item={**item, "arguments": ""}, **fields)


def build_fragment(text, **fields):
    return event("function_call_arguments.delta", delta=text, **fields)


def build_item_done(item=CALL, **changes):
    return event("output_item.done", item={**item, **changes})


def build_completed(*output, kind="completed", **fields):
    return event(kind, response={"id": "r1", "status": kind, "output": output, **fields})


def build_created(id="r1", kind="created", **fields):
    return event(kind, response={"id": id, "status": "in_progress", "output": [], **fields})


def build_request(**body):
    return Request.streaming(BASE_URL, body, dialect="responses")


def assemble_output(body):
    """The output items that openai's stream helper ends with."""
    with build_sdk_client(body).responses.stream(model="m", input="") as stream:
        return [item.to_dict(warnings=False) for item in stream.get_final_response().output]

"""What the official SDKs make of given bytes behind the guard. Nothing here opens a socket."""

import json
from contextlib import suppress

import anthropic
import httpx2
import openai

from io_bindings.guard import guard
from sse_machine import StreamRejected

PATHS = {"chat": "/chat/completions", "messages": "/messages", "responses": "/responses"}
_CLIENTS_CALLS = ("function_call", "custom_tool_call")


def build_scripted_client(
    reads, *, status=200, version="1.1", headers=(), error=None, turns=None, **options
):
    """A guarded client whose every response is `reads`, and the list of its verdicts.

    `turns` instead gives each request a body of its own, or an exception.
    """

    def body(reads):
        yield from reads
        if error:
            raise error

    def model_response(request):
        if isinstance(turn := turns and next(turns), Exception):
            raise turn
        stream = Reads(body([turn] if turns else reads))
        extensions = {"http_version": f"HTTP/{version}".encode()}
        return httpx2.Response(status, headers=headers, stream=stream, extensions=extensions)

    verdicts = []
    client = httpx2.Client(transport=httpx2.MockTransport(model_response))
    return guard(client, on_verdict=verdicts.append, **{"contracts": (), **options}), verdicts


class Reads(httpx2.SyncByteStream):
    def __init__(self, reads):
        self._reads = reads

    def __iter__(self):
        return self._reads


def assemble_calls(http_client, dialect, base_url="https://provider.invalid/v1", body=None):
    """(id, name, arguments) of each call, as the SDK's own stream helper puts them together."""
    body = {"model": "m", **(body or {})}
    extra = {"model": body["model"], "extra_body": body}
    if dialect == "messages":
        root = base_url.removesuffix("/v1")
        sdk = anthropic.Anthropic(base_url=root, api_key="none", http_client=http_client)
        with sdk.messages.stream(max_tokens=9, messages=[], **extra) as stream:
            blocks = stream.get_final_message().content
        return [(each.id, each.name, each.input) for each in blocks if each.type == "tool_use"]
    sdk = openai.OpenAI(base_url=base_url, api_key="none", http_client=http_client)
    if dialect == "chat":
        with sdk.chat.completions.stream(messages=[], **extra) as stream:
            stream.until_done()
            message = stream.current_completion_snapshot.choices[0].message
        return [_chat_call(call.model_dump(warnings=False)) for call in message.tool_calls or ()]
    with sdk.responses.stream(input="", **extra) as stream:
        items = [item.to_dict(warnings=False) for item in stream.get_final_response().output]
    return [_item_call(item) for item in items if _is_for_the_client(item, body)]


def _chat_call(call):
    if call["type"] == "custom":
        return call["id"], call["custom"]["name"], call["custom"]["input"]
    return call["id"], call["function"]["name"], json.loads(call["function"]["arguments"])


def _is_for_the_client(item, body):
    if item["type"] == "custom_tool_call":
        return any(tool.get("name") == item["name"] for tool in body.get("tools", ()))
    builtins = ("computer_call", "local_shell_call", "shell_call", "apply_patch_call")
    builtins += ("mcp_approval_request",)
    return item["type"] in ("function_call", *builtins) or item.get("execution") == "client"


def _item_call(item):
    if item["type"] not in _CLIENTS_CALLS:
        return item.get("call_id", item.get("id")), item["type"], None
    if "input" in item:
        return item["call_id"], item["name"], item["input"]
    return item["call_id"], item["name"], json.loads(item["arguments"])


def get_validated_calls(verdict):
    """The verdict's calls, in the form that `assemble_calls` gives."""
    return [
        (
            call.id,
            call.name,
            {"function": call.arguments, "custom": call.raw_arguments}.get(call.kind),
        )
        for call in verdict.tool_calls
    ]


def deliver(http_client, dialect, base_url="https://provider.invalid/v1", body=None):
    """All the bytes that the guard lets through, whatever the verdict."""
    address, mark, query = base_url.partition("?")
    url = address.rstrip("/") + PATHS[dialect] + mark + query
    received = b""
    body = {"model": "m", **(body or {}), "stream": True}
    with suppress(StreamRejected), http_client.stream("POST", url, json=body) as response:
        for data in response.iter_bytes():
            received += data
    return received

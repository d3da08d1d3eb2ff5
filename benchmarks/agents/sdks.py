"""One model call through each official client, with the calls that it would return to its user."""

import json
from functools import partial
from unittest import mock

from . import clients
from .bench import MODES, PROMPT, SCHEMAS, Bench, cells

MESSAGES = [{"role": "user", "content": PROMPT}]
FUNCTIONS = [{"name": name, "parameters": schema} for name, schema in SCHEMAS.items()]
CHAT_TOOLS = [{"type": "function", "function": {**each, "strict": True}} for each in FUNCTIONS]
MESSAGES_TOOLS = [{"name": name, "input_schema": schema} for name, schema in SCHEMAS.items()]
SYNC, ASYNC = ([mode for mode in MODES if MODES[mode][0] is each] for each in (False, True))


def by_mode(bench: Bench, create, stream, on_event, on_result=None):
    """For a client whose `stream` gives an iterator, or in async code an awaitable of one."""
    on_result = on_result or on_event

    def run():
        if not bench.cell.streamed:
            return on_result(create())
        for event in stream():
            on_event(event)
        return None

    async def run_async():
        if not bench.cell.streamed:
            return on_result(await create())
        async for event in await stream():
            on_event(event)
        return None

    return run_async if bench.cell.is_async else run


def _with_helper(bench: Bench, api, body: dict, final: str, on_event, on_result):
    """openai and anthropic assemble a stream themselves, in `api.stream`."""

    def run():
        with api.stream(**body) as stream:
            for event in stream:
                on_event(event)
            on_result(getattr(stream, final)())

    async def run_async():
        async with api.stream(**body) as stream:
            async for event in stream:
                on_event(event)
            on_result(await getattr(stream, final)())

    if bench.cell.streamed:
        return run_async if bench.cell.is_async else run
    return by_mode(bench, lambda: api.create(**body), None, on_result)


def _openai(bench: Bench):
    client = clients.openai_client(bench, bench.cell.is_async)

    def on_event(event):
        if event.type in ("content.delta", "response.output_text.delta"):
            bench.record_text(event.delta)

    def on_completion(completion):
        message = completion.choices[0].message
        bench.outcome.message = message.model_dump(warnings=False)
        for call in message.tool_calls or ():
            bench.record_call(call.function.name, call.function.arguments)

    def on_response(response):
        bench.outcome.message = [item.model_dump(warnings=False) for item in response.output]
        for item in response.output:
            if item.type == "function_call":
                bench.record_call(item.name, item.arguments)

    if bench.cell.dialect == "chat":
        api, body = client.chat.completions, {"model": "m", "messages": MESSAGES}
        body["tools"] = CHAT_TOOLS
        return _with_helper(bench, api, body, "get_final_completion", on_event, on_completion)
    tools = [{"type": "function", **each} for each in FUNCTIONS]
    body = {"model": "m", "input": PROMPT, "tools": tools}
    return _with_helper(bench, client.responses, body, "get_final_response", on_event, on_response)


def _anthropic(bench: Bench):
    def on_event(event):
        if event.type == "text":
            bench.record_text(event.text)

    def on_message(message):
        bench.outcome.message = message.model_dump(warnings=False)
        for block in message.content:
            if block.type == "tool_use":
                bench.record_call(block.name, block.input)

    api = clients.anthropic_client(bench, bench.cell.is_async).messages
    body = {"model": "m", "max_tokens": 99, "messages": MESSAGES, "tools": MESSAGES_TOOLS}
    return _with_helper(bench, api, body, "get_final_message", on_event, on_message)


def _genai(bench: Bench):
    """It runs the tools itself."""

    def on_chunk(chunk):
        for part in chunk.parts or ():
            bench.record_text(part.text)

    client = clients.genai_client(bench)
    api = (client.aio if bench.cell.is_async else client).models
    body = {"model": "m", "contents": PROMPT, "config": {"tools": bench.tools()}}
    create, stream = api.generate_content, api.generate_content_stream
    return by_mode(bench, lambda: create(**body), lambda: stream(**body), on_chunk)


class _CallAssembler:
    """These clients assemble nothing. This is the loop of their guides: a closed call is run."""

    def __init__(self, bench: Bench) -> None:
        self._bench, self._calls = bench, {}

    def on_interactions_event(self, event):
        if event.event_type == "step.start" and event.step.type == "function_call":
            self._calls[event.index] = [event.step.name, ""]
        elif event.event_type == "step.delta" and event.delta.type == "arguments_delta":
            self._calls[event.index][1] += event.delta.arguments
        elif event.event_type == "step.delta" and event.delta.type == "text":
            self._bench.record_text(event.delta.text)
        elif event.event_type == "step.stop":
            self._close(event.index)

    def on_cohere_event(self, event):
        if event.type == "tool-call-start":
            self._calls[event.index] = [event.delta.message.tool_calls.function.name, ""]
        elif event.type == "tool-call-delta":
            self._calls[event.index][1] += event.delta.message.tool_calls.function.arguments
        elif event.type == "content-delta":
            self._bench.record_text(event.delta.message.content.text)
        elif event.type == "tool-call-end":
            self._close(event.index)

    def _close(self, index):
        if call := self._calls.pop(index, None):
            self._bench.record_call(call[0], call[1] or "{}")


def _interactions(bench: Bench):
    def on_interaction(interaction):
        bench.outcome.message = [step.model_dump() for step in interaction.steps or ()]
        for step in interaction.steps or ():
            if step.type == "function_call":
                bench.record_call(step.name, step.arguments)

    client = clients.genai_client(bench)
    api = (client.aio if bench.cell.is_async else client).interactions
    tools = [{"type": "function", **each} for each in FUNCTIONS]
    create = partial(api.create, model="m", input=PROMPT, tools=tools)
    on_event = _CallAssembler(bench).on_interactions_event
    return by_mode(bench, create, partial(create, stream=True), on_event, on_interaction)


def _cohere(bench: Bench):
    def on_result(response):
        bench.outcome.message = response.message.model_dump()
        for call in response.message.tool_calls or ():
            bench.record_call(call.function.name, call.function.arguments)

    client = clients.cohere_client(bench, bench.cell.is_async)
    tools = [{"type": "function", "function": each} for each in FUNCTIONS]
    body = {"model": "m", "messages": MESSAGES, "tools": tools}
    stream = partial(client.chat_stream, **body)

    async def open_stream():
        return stream()

    opener = open_stream if bench.cell.is_async else stream
    on_event = _CallAssembler(bench).on_cohere_event
    return by_mode(bench, partial(client.chat, **body), opener, on_event, on_result)


def _genai_without_aiohttp(bench: Bench):
    bench.exits.enter_context(mock.patch("google.genai._api_client.has_aiohttp", False))
    return _genai(bench)


def _ollama(bench: Bench):
    import ollama

    def on_chunk(chunk):
        bench.record_text(chunk.message.content)
        for call in chunk.message.tool_calls or ():
            bench.record_call(call.function.name, call.function.arguments)

    kind = ollama.AsyncClient if bench.cell.is_async else ollama.Client
    client = kind(bench.root_url, verify=clients.no_trust(), trust_env=False)

    def chat():
        return client.chat("m", MESSAGES, tools=CHAT_TOOLS, stream=bench.cell.streamed)

    return by_mode(bench, chat, chat, on_chunk)


class _BlockAssembler:
    """boto3 assembles nothing. This is the loop of AWS's own examples: a closed block is a call."""

    def __init__(self, bench: Bench) -> None:
        self._bench, self._name, self._input = bench, None, ""

    def on_converse_event(self, event):
        start = event.get("contentBlockStart", {}).get("start", {}).get("toolUse")
        delta = event.get("contentBlockDelta", {}).get("delta", {})
        delta_json = delta.get("toolUse", {}).get("input")
        self._add_event(start, delta.get("text"), delta_json, "contentBlockStop" in event)

    def on_invoke_event(self, frame):
        event = json.loads(frame["chunk"]["bytes"])
        block, delta = event.get("content_block", {}), event.get("delta", {})
        start = block if block.get("type") == "tool_use" else None
        is_stop = event["type"] == "content_block_stop"
        self._add_event(start, delta.get("text"), delta.get("partial_json"), is_stop)

    def on_content(self, blocks):
        self._bench.outcome.message = blocks
        for block in blocks:
            call = block.get("toolUse") or (block if block.get("type") == "tool_use" else None)
            if call:
                self._bench.record_call(call["name"], call["input"])

    def _add_event(self, start, text, delta_json, is_stop):
        self._bench.record_text(text)
        if start:
            self._name, self._input = start["name"], ""
        self._input += delta_json or ""
        if is_stop and self._name:
            self._bench.record_call(self._name, self._input)
            self._name = None


def _botocore(bench: Bench):
    cell = bench.cell
    client = (clients.aiobotocore_client if cell.is_async else clients.boto3_client)(bench)
    if is_converse := cell.dialect == "converse":
        specs = [{"name": name, "inputSchema": {"json": each}} for name, each in SCHEMAS.items()]
        body = {
            "messages": [{"role": "user", "content": [{"text": PROMPT}]}],
            "toolConfig": {"tools": [{"toolSpec": spec} for spec in specs]},
        }
        send = client.converse_stream if cell.streamed else client.converse
    else:
        inner = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 99}
        body = {"body": json.dumps({**inner, "messages": MESSAGES, "tools": MESSAGES_TOOLS})}
        send = client.invoke_model_with_response_stream if cell.streamed else client.invoke_model

    def run():
        blocks, response = _BlockAssembler(bench), send(modelId="m", **body)
        if cell.streamed:
            for event in response["stream" if is_converse else "body"]:
                (blocks.on_converse_event if is_converse else blocks.on_invoke_event)(event)
        elif is_converse:
            blocks.on_content(response["output"]["message"]["content"])
        else:
            blocks.on_content(json.loads(response["body"].read())["content"])

    async def run_async():
        blocks, response = _BlockAssembler(bench), await send(modelId="m", **body)
        if cell.streamed:
            async for event in response["stream" if is_converse else "body"]:
                (blocks.on_converse_event if is_converse else blocks.on_invoke_event)(event)
        elif is_converse:
            blocks.on_content(response["output"]["message"]["content"])
        else:
            blocks.on_content(json.loads(await response["body"].read())["content"])

    return run_async if cell.is_async else run


SDKS = [
    *cells("openai", _openai, "chat", "responses"),
    *cells("anthropic", _anthropic, "messages", "messages on bedrock", "messages on vertex"),
    *cells("google-genai", _genai, "gemini"),
    *cells("google-genai", _interactions, "interactions"),
    *cells("google-genai without aiohttp", _genai_without_aiohttp, "gemini", modes=ASYNC),
    *cells("ollama", _ollama, "ollama"),
    *cells("cohere", _cohere, "cohere"),
    *cells("boto3", _botocore, "converse", "messages on bedrock", modes=SYNC),
    *cells("aiobotocore", _botocore, "converse", "messages on bedrock", modes=ASYNC),
]

"""An agent with two real tools in each framework. LiteLLM runs none, and returns the calls."""

import os
from functools import partial
from unittest import mock

from . import clients
from .bench import MODES, PROMPT, Bench, cells
from .sdks import CHAT_TOOLS, MESSAGES, by_mode


def pydantic_ai_model(bench: Bench, **profile):
    dialect = bench.cell.dialect
    if dialect == "messages":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        client = clients.anthropic_client(bench, is_async=True)
        return AnthropicModel("m", provider=AnthropicProvider(anthropic_client=client))
    if dialect == "gemini":
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        return GoogleModel("m", provider=GoogleProvider(client=clients.genai_client(bench)))
    if dialect == "interactions":
        from pydantic_ai.models.google_interactions import GoogleInteractionsModel
        from pydantic_ai.providers.google import GoogleProvider

        provider = GoogleProvider(client=clients.genai_client(bench))
        return GoogleInteractionsModel("m", provider=provider)
    if dialect == "cohere":
        from pydantic_ai.models.cohere import CohereModel
        from pydantic_ai.providers.cohere import CohereProvider

        client = clients.cohere_client(bench, is_async=True)
        return CohereModel("m", provider=CohereProvider(cohere_client=client))
    if dialect == "converse":
        from pydantic_ai.models.bedrock import BedrockConverseModel
        from pydantic_ai.providers.bedrock import BedrockProvider

        provider = BedrockProvider(bedrock_client=clients.boto3_client(bench))
        return BedrockConverseModel("m", provider=provider)
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    kind = OpenAIChatModel if dialect == "chat" else OpenAIResponsesModel
    provider = OpenAIProvider(openai_client=clients.openai_client(bench, is_async=True))
    return kind("m", provider=provider, profile=profile or None)


def pydantic_ai_agent(bench: Bench, make_model=pydantic_ai_model):
    from pydantic_ai import Agent, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta

    async def watch(context, events):
        async for event in events:
            if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                bench.record_text(event.part.content)
            elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                bench.record_text(event.delta.content_delta)

    agent = Agent(make_model(bench), tools=bench.tools())
    run = agent.run if bench.cell.is_async else agent.run_sync
    return partial(run, PROMPT, event_stream_handler=watch if bench.cell.streamed else None)


def langchain_model(bench: Bench, **options):
    dialect = bench.cell.dialect
    if dialect == "cohere":
        from langchain_cohere import ChatCohere

        model = ChatCohere(model="m", cohere_api_key="dummy", base_url=bench.root_url, **options)
        model.client = clients.cohere_client(bench, is_async=False, name="Client")
        model.async_client = clients.cohere_client(bench, is_async=True, name="Client")
        return model
    if dialect in ("gemini", "interactions"):
        from langchain_google_genai import ChatGoogleGenerativeAI

        options["use_interactions_api"] = dialect == "interactions"
        options |= {"api_key": "dummy", "base_url": bench.root_url, "max_retries": 1}
        model = ChatGoogleGenerativeAI(model="m", **options)
        bench.exits.push_async_callback(model.client.aio.aclose)
        return model
    if dialect == "ollama":
        from langchain_ollama import ChatOllama

        class NonStreamingOllama(ChatOllama):
            """Even `invoke` asks Ollama for a stream, unless the call itself says otherwise."""

            def bind_tools(self, tools, **arguments):
                return super().bind_tools(tools, **arguments).bind(stream=False)

        kind = ChatOllama if bench.cell.streamed else NonStreamingOllama
        http = {"verify": clients.no_trust(), "trust_env": False}
        return kind(model="m", base_url=bench.root_url, client_kwargs=http, **options)
    if dialect == "converse":
        from langchain_aws import ChatBedrockConverse

        client = clients.boto3_client(bench)
        options |= {"client": client, "bedrock_client": client, "disable_streaming": False}
        return ChatBedrockConverse(model=clients.BEDROCK_MODEL, **options)
    options |= {
        "model": "m",
        "api_key": "dummy",
        "max_retries": 0,
        "http_client": clients.http_client(bench, is_async=False),
        "http_async_client": clients.http_client(bench, is_async=True),
    }
    if dialect == "messages":
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(base_url=bench.root_url, **options)
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(base_url=bench.base_url, use_responses_api=dialect == "responses", **options)


def langchain_agent(bench: Bench, **options):
    from langchain.agents import create_agent

    agent = create_agent(langchain_model(bench, **options), bench.tools())
    state = {"messages": [PROMPT]}

    def on_event(event):
        if event[0].type != "tool":
            bench.record_text(event[0].text)

    async def astream():
        return agent.astream(state, stream_mode="messages")

    if bench.cell.is_async:
        return by_mode(bench, lambda: agent.ainvoke(state), astream, on_event, bool)
    stream = partial(agent.stream, state, stream_mode="messages")
    return by_mode(bench, lambda: agent.invoke(state), stream, on_event, bool)


def _openai_agents(bench: Bench):
    import agents

    agents.set_tracing_disabled(True)
    is_chat = bench.cell.dialect == "chat"
    kind = agents.OpenAIChatCompletionsModel if is_chat else agents.OpenAIResponsesModel
    tools = [agents.function_tool(tool) for tool in bench.tools()]
    model = kind("m", clients.openai_client(bench, is_async=True))
    agent = agents.Agent(name="agent", model=model, tools=tools)

    async def stream():
        async for event in agents.Runner.run_streamed(agent, PROMPT).stream_events():
            if event.type == "raw_response_event" and event.data.type.endswith("output_text.delta"):
                bench.record_text(event.data.delta)

    run = agents.Runner.run if bench.cell.is_async else agents.Runner.run_sync
    return stream if bench.cell.streamed else partial(run, agent, PROMPT)


def _openai_agents_as_at_openai(bench: Bench):
    """It requires a finish reason of OpenAI's own host, which a loopback server is not."""
    from agents.models.chatcmpl_helpers import ChatCmplHelpers

    bench.exits.enter_context(mock.patch.object(ChatCmplHelpers, "is_openai", return_value=True))
    return _openai_agents(bench)


def litellm_options(bench: Bench) -> dict:
    aws = {**clients.AWS_KEYS, "aws_region_name": clients.REGION}
    model, base_url, keys = {
        "chat": ("openai/m", bench.base_url, None),
        "responses": ("openai/responses/m", bench.base_url, None),
        "messages": ("anthropic/m", bench.root_url, None),
        "messages on bedrock": (f"bedrock/invoke/{clients.BEDROCK_MODEL}", bench.root_url, aws),
        "gemini": ("gemini/m", bench.base_url, None),
        "interactions": ("gemini/m", bench.root_url, None),
        "converse": (f"bedrock/converse/{clients.BEDROCK_MODEL}", bench.root_url, aws),
        "cohere": ("cohere_chat/m", f"{bench.root_url}/v2/chat", None),
        "ollama": ("ollama_chat/llama3.1", bench.root_url, None),
    }[bench.cell.api]
    return {"model": model, "api_base": base_url, **(keys or {"api_key": "dummy"})}


def configure_litellm(bench: Bench) -> None:
    # This module sets the variable that names its own tokenizers, which the patch below would undo.
    import litellm.litellm_core_utils.default_encoding

    litellm.suppress_debug_info, litellm.telemetry = True, False
    # It streams Responses only from a model that it knows, and for a real one it would download
    # a tokenizer.
    litellm.register_model({"openai/m": {"litellm_provider": "openai", "mode": "chat"}})
    # Its questions about an Ollama model do not always go to the call's own address.
    bench.exits.enter_context(mock.patch.dict(os.environ, OLLAMA_API_BASE=bench.root_url))
    bench.exits.callback(litellm.in_memory_llm_clients_cache.flush_cache)
    bench.exits.push_async_callback(litellm.close_litellm_async_clients)


def _litellm(bench: Bench):
    import litellm

    configure_litellm(bench)
    body = {"messages": MESSAGES, "tools": CHAT_TOOLS, "max_retries": 0, **litellm_options(bench)}

    def on_chunk(chunks, chunk):
        chunks.append(chunk)
        bench.record_text(chunk.choices[0].delta.content if chunk.choices else "")

    def on_result(response):
        message = response.choices[0].message
        bench.outcome.message = message.content
        for call in message.tool_calls or ():
            bench.record_call(call.function.name, call.function.arguments)

    def run():
        chunks = []
        for chunk in litellm.completion(**body, stream=True):
            on_chunk(chunks, chunk)
        on_result(litellm.stream_chunk_builder(chunks))

    async def run_async():
        chunks = []
        async for chunk in await litellm.acompletion(**body, stream=True):
            on_chunk(chunks, chunk)
        on_result(litellm.stream_chunk_builder(chunks))

    if bench.cell.streamed:
        return run_async if bench.cell.is_async else run
    complete = litellm.acompletion if bench.cell.is_async else litellm.completion
    return by_mode(bench, partial(complete, **body), None, on_result)


_COMMON = ("chat", "responses", "messages", "gemini", "converse")
_ON_CLOUDS = ("messages on bedrock", "messages on vertex")
_NO_SYNC_STREAM = [mode for mode in MODES if mode != "sync stream"]

FRAMEWORKS = [
    *cells("pydantic-ai", pydantic_ai_agent, *_COMMON, *_ON_CLOUDS, "interactions", "cohere"),
    *cells("LangChain", langchain_agent, *_COMMON, "ollama", "interactions", "cohere"),
    *cells("openai-agents", _openai_agents, "chat", "responses", modes=_NO_SYNC_STREAM),
    *cells("LiteLLM", _litellm, *_COMMON, "ollama"),
]

_requiring_finish = partial(pydantic_ai_model, openai_chat_streaming_requires_finish_reason=True)
# The libraries' own defence, where they have one.
STRICT_FRAMEWORKS = [
    *cells(
        "pydantic-ai, finish reason required",
        partial(pydantic_ai_agent, make_model=_requiring_finish),
        "chat",
        modes=["async stream"],
    ),
    *cells(
        "openai-agents, as at OpenAI's host",
        _openai_agents_as_at_openai,
        "chat",
        modes=["async stream"],
    ),
]

"""Each public entry point that reaches a model, in each library of the manual's coverage table.

A library may send one entry point another way than the rest, so none stands for another. Each is
an expression, which receives a tool call that the token limit truncated.
"""

import inspect
import json
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import partial
from importlib import import_module

import anthropic
import ollama
import openai
import pydantic
import pydantic_ai
import pydantic_ai.direct
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.prompt_values import StringPromptValue
lazy import agents

# Lazy, because it must load after `benchmarks.agents` has disabled its downloads.
lazy import litellm

from benchmarks.agents import CALLS, CELLS, Bench, Cell, clients, frameworks, sdks
from io_bindings.guard import install
from sse_machine.testing import Answer

TRUNCATED = Answer(tool_calls=CALLS, hit_token_limit=True)
RAW_VIEWS = ("", "with_raw_response.", "with_streaming_response.")
STREAM_FLAGS = ("", ", stream=True")
ROUTER_OPTIONS = {"num_retries": 0, "disable_cooldowns": True}
ANTHROPIC_BODY = {"model": "m", "max_tokens": 99, "messages": sdks.MESSAGES}

pytestmark = pytest.mark.filterwarnings(
    "error:a request is passing unguarded", "ignore:.* is in beta"
)


class Deletion(pydantic.BaseModel):
    action: str
    path: str


def expand(template, **choices):
    """Every expression that results from replacing each `{name}` by one of its choices."""
    expressions = [template]
    for name, values in choices.items():
        expressions = [each.replace(f"{{{name}}}", v) for each in expressions for v in values]
    return expressions


def list_creates(*resources):
    template = "client.{resource}.{view}create(**body{flag})"
    return expand(template, resource=resources, view=RAW_VIEWS, flag=STREAM_FLAGS)


# Each function returns the names that its library's expressions use.


def prepare_openai(bench):
    is_async, is_chat = bench.cell.is_async, bench.cell.dialect == "chat"
    options = {"api_key": "dummy", "http_client": clients.http_client(bench, is_async)}
    azure, bedrock = (
        getattr(openai, f"{'Async' * is_async}{n}OpenAI") for n in ("Azure", "Bedrock")
    )
    return {
        "client": clients.openai_client(bench, is_async),
        "azure": azure(azure_endpoint=bench.root_url, api_version="v", **options),
        "bedrock": bedrock(base_url=bench.base_url, **options),
        "body": {"model": "m", **({"messages": sdks.MESSAGES} if is_chat else {"input": "Hi"})},
    }


def prepare_anthropic(bench):
    is_async = bench.cell.is_async
    options = {"base_url": bench.root_url, "http_client": clients.http_client(bench, is_async)}

    def create_client(name, **arguments):
        return getattr(anthropic, f"{'Async' * is_async}Anthropic{name}")(**options, **arguments)

    client = clients.anthropic_client(bench, is_async)
    return {"client": client, "create_client": create_client, "body": ANTHROPIC_BODY}


def prepare_genai(bench):
    client = clients.genai_client(bench)
    return {"client": client.aio if bench.cell.is_async else client}


def prepare_ollama(bench):
    kind = ollama.AsyncClient if bench.cell.is_async else ollama.Client
    return {"client": kind(bench.root_url, verify=clients.no_trust(), trust_env=False)}


def prepare_cohere(bench):
    create_client = partial(clients.cohere_client, bench, bench.cell.is_async)
    return {"client": create_client(), "first_version": create_client("Client")}


def prepare_botocore(bench):
    client = (clients.aiobotocore_client if bench.cell.is_async else clients.boto3_client)(bench)
    return {"client": client, "body": json.dumps({"anthropic_version": "v", "messages": []})}


def prepare_pydantic_ai(bench):
    model = frameworks.pydantic_ai_model(bench)
    return {
        "model": model,
        "agent": pydantic_ai.Agent(model, tools=bench.tools()),
        "direct": pydantic_ai.direct,
        "prompt": [pydantic_ai.ModelRequest.user_text_prompt("Hi")],
    }


def prepare_langchain(bench):
    model = frameworks.langchain_model(bench)
    return {"model": model, "human": HumanMessage("Hi"), "prompt": StringPromptValue(text="Hi")}


def prepare_agents(bench):
    is_chat = bench.cell.dialect == "chat"
    kind = agents.OpenAIChatCompletionsModel if is_chat else agents.OpenAIResponsesModel
    agent = agents.Agent(name="a", model=kind("m", clients.openai_client(bench, is_async=True)))
    agents.set_tracing_disabled(True)
    return {"Runner": agents.Runner, "agent": agent}


def prepare_litellm(bench):
    """Every route has the provider's URL: native code escapes the loopback check."""
    frameworks.configure_litellm(bench)
    import_module("litellm.google_genai")
    import_module("litellm.interactions")
    route = frameworks.litellm_options(bench)
    if bench.cell.dialect == "responses":
        route["model"] = "openai/m"
    router = litellm.Router([{"model_name": "m", "litellm_params": route}], **ROUTER_OPTIONS)
    bench.exits.callback(router.retire)
    return {
        "litellm": litellm,
        "router": router,
        "route": route,
        "chat": {"messages": sdks.MESSAGES, "max_tokens": 99},
        "contents": [{"role": "user", "parts": [{"text": "Hi"}]}],
    }


OPENAI_CHAT = [
    *list_creates("chat.completions", "beta.chat.completions"),
    *expand("client.chat.completions.{view}parse(**body)", view=RAW_VIEWS),
    *expand("client.{beta}chat.completions.stream(**body)", beta=("", "beta.")),
    "client.beta.chat.completions.parse(**body)",
    *expand("azure.chat.completions.create(**body{flag})", flag=STREAM_FLAGS),
]
OPENAI_RESPONSES = [
    *list_creates("responses", "beta.responses"),
    *expand("client.responses.{method}(**body)", method=("parse", "stream")),
    "client.responses.with_raw_response.parse(**body)",
    *expand("{c}.responses.create(**body{flag})", c=("azure", "bedrock"), flag=STREAM_FLAGS),
]
ANTHROPIC_HELPERS = [
    *expand("client.{b}messages.{method}(**body)", b=("", "beta."), method=("parse", "stream")),
    *expand("client.beta.messages.tool_runner(**body, tools=[]{flag})", flag=STREAM_FLAGS),
    *expand(
        "client.beta.messages.thread(**body).{method}()",
        method=("send", "parse", "stream", "tool_runner"),
    ),
]
ANTHROPIC_OTHER_CLIENTS = expand(
    "create_client({arguments}).messages.create(**body{flag})",
    arguments=(
        "'Foundry', api_key='dummy'",
        "'AWS', api_key='dummy', workspace_id='w'",
        "'BedrockMantle', api_key='dummy'",
        "'GoogleCloud', skip_auth=True",
    ),
    flag=STREAM_FLAGS,
)
ANTHROPIC_CREATES = list_creates("messages", "beta.messages")
GEMINI = [
    *expand("client.models.generate_content{s}(model='m', contents='Hi')", s=("", "_stream")),
    *expand("client.chats.create(model='m').send_message{s}('Hi')", s=("", "_stream")),
]
INTERACTIONS = expand(
    "client.interactions.{view}create(model='m', input='Hi'{flag})",
    view=RAW_VIEWS,
    flag=STREAM_FLAGS,
)
COHERE = expand(
    "{client}.chat{s}(model='m', messages=[])",
    client=("client", "first_version.v2", "first_version.v2.with_raw_response"),
    s=("", "_stream"),
)
CONVERSE = expand("client.converse{s}(modelId='m', messages=[])", s=("", "_stream"))
INVOKE = expand("client.invoke_model{s}(modelId='m', body=body)", s=("", "_with_response_stream"))
PYDANTIC_AI_SYNC = [
    *expand("agent.run{s}_sync('Hi')", s=("", "_stream")),
    *expand("direct.model_request{s}_sync(model, prompt)", s=("", "_stream")),
]
PYDANTIC_AI_ASYNC = [
    *expand("agent.{method}('Hi')", method=("run", "run_stream", "run_stream_events", "iter")),
    *expand("direct.model_request{s}(model, prompt)", s=("", "_stream")),
]
LANGCHAIN = [
    "model.{a}invoke('Hi')",
    "model.{a}stream('Hi')",
    "model.{a}batch(['Hi'])",
    "model.{a}batch_as_completed(['Hi'])",
    "model.{a}generate([[human]])",
    "model.{a}generate_prompt([prompt])",
    "model.{a}stream_events('Hi', version='v3')",
    "model.bind_tools([Deletion]).{a}invoke('Hi')",
    "model.with_structured_output(Deletion).{a}invoke('Hi')",
    "model.with_structured_output(Deletion).{a}stream('Hi')",
]
LANGCHAIN_SYNC = [*(each.format(a="") for each in LANGCHAIN), "model.transform(iter(['Hi']))"]
LANGCHAIN_ASYNC = [*(each.format(a="a") for each in LANGCHAIN), "model.astream_events('Hi')"]
LITELLM = [
    *expand(
        "{call}{flag})",
        call=(
            "litellm.{a}completion(**route, **chat",
            "litellm.{a}responses(**route, input='Hi'",
            "router.{a}completion('m', **chat",
            "router.{a}responses(model='m', input='Hi'",
        ),
        flag=STREAM_FLAGS,
    ),
    "litellm.{a}completion_with_retries(**route, **chat, num_retries=1)",
    "litellm.{a}responses_with_retries(**route, input='Hi', num_retries=1)",
    "litellm.{a}generate_content(**route, contents=contents)",
    "router.{a}generate_content(model='m', contents=contents)",
]
# In sync code, LiteLLM's stream can be read only if the provider is Gemini.
GENERATE_STREAM = [
    "litellm.google_genai.{a}generate_content_stream(**route, contents=contents)",
    "router.{a}generate_content_stream(model='m', contents=contents)",
]
LITELLM_SYNC = [
    *(each.format(a="") for each in LITELLM),
    "litellm.batch_completion(**route, messages=[chat['messages']])",
    "litellm.completion_with_fallbacks(**route, **chat)",
]
NATIVE_MESSAGES = expand(
    "{call}, **chat{flag})",
    call=(
        "litellm.anthropic.messages.acreate(**route",
        "litellm.anthropic.acreate(**route",
        "router.aanthropic_messages(model='m'",
    ),
    flag=STREAM_FLAGS,
)
LITELLM_ASYNC = [
    *(each.format(a="a") for each in LITELLM + GENERATE_STREAM),
    *NATIVE_MESSAGES,
    "router.abatch_completion(['m'], **chat)",
    "router.abatch_completion_fastest_response('m', **chat)",
    "router.schedule_acompletion('m', priority=0, **chat)",
]
LITELLM_INTERACTIONS = "litellm.interactions.{a}create(**route, input='Hi'{flag})"
LITELLM_PASSTHROUGH = (
    "litellm.{a}llm_passthrough_route(**route, method='POST', endpoint='model/m/converse',"
    " json={'messages': []})"
)


def list_apis(library):
    return list(dict.fromkeys(cell.api for cell in CELLS if cell.library == library))


# Library, its APIs, the function that prepares it, and its sync and async expressions.
TABLE = [
    ("openai", ["chat"], prepare_openai, OPENAI_CHAT, OPENAI_CHAT),
    ("openai", ["responses"], prepare_openai, OPENAI_RESPONSES, OPENAI_RESPONSES),
    ("anthropic", list_apis("anthropic"), prepare_anthropic, ANTHROPIC_CREATES, ANTHROPIC_CREATES),
    (
        "anthropic",
        ["messages"],
        prepare_anthropic,
        *[ANTHROPIC_HELPERS + ANTHROPIC_OTHER_CLIENTS] * 2,
    ),
    ("google-genai", ["gemini"], prepare_genai, GEMINI, GEMINI),
    ("google-genai", ["interactions"], prepare_genai, INTERACTIONS, INTERACTIONS),
    ("ollama", ["ollama"], prepare_ollama, *[expand("client.chat('m'{f})", f=STREAM_FLAGS)] * 2),
    ("cohere", ["cohere"], prepare_cohere, COHERE, COHERE),
    ("boto3", ["converse"], prepare_botocore, CONVERSE, []),
    ("boto3", ["messages on bedrock"], prepare_botocore, INVOKE, []),
    ("aiobotocore", ["converse"], prepare_botocore, [], CONVERSE),
    ("aiobotocore", ["messages on bedrock"], prepare_botocore, [], INVOKE),
    (
        "pydantic-ai",
        list_apis("pydantic-ai"),
        prepare_pydantic_ai,
        PYDANTIC_AI_SYNC,
        PYDANTIC_AI_ASYNC,
    ),
    ("LangChain", list_apis("LangChain"), prepare_langchain, LANGCHAIN_SYNC, LANGCHAIN_ASYNC),
    (
        "openai-agents",
        list_apis("openai-agents"),
        prepare_agents,
        ["Runner.run_sync(agent, 'Hi')"],
        ["Runner.run(agent, 'Hi')", "Runner.run_streamed(agent, 'Hi').stream_events()"],
    ),
    ("LiteLLM", list_apis("LiteLLM"), prepare_litellm, LITELLM_SYNC, LITELLM_ASYNC),
    ("LiteLLM", ["gemini"], prepare_litellm, [each.format(a="") for each in GENERATE_STREAM], []),
    ("LiteLLM", ["messages on bedrock"], prepare_litellm, [], NATIVE_MESSAGES),
    (
        "LiteLLM",
        ["interactions"],
        prepare_litellm,
        *(expand(LITELLM_INTERACTIONS, a=[a], flag=STREAM_FLAGS) for a in ("", "a")),
    ),
    (
        "LiteLLM",
        ["converse"],
        prepare_litellm,
        *(expand(LITELLM_PASSTHROUGH, a=[a]) for a in ("", "a")),
    ),
]
CASES = [
    pytest.param(
        Cell(library, api, mode, prepare), expressions, id=f"{library}, {api}, {mode.split()[0]}"
    )
    for library, apis, prepare, *by_mode in TABLE
    for api in apis
    for mode, expressions in zip(("sync stream", "async stream"), by_mode, strict=True)
    if expressions
]


def get_stream_or_result(value):
    """The part of a result that is still to be read, or `None`."""
    if isinstance(value, dict):  # botocore
        return value.get("stream") or value.get("body")
    if "Response" in type(value).__name__ and hasattr(value, "parse"):  # a raw response
        return value.parse()
    if type(value).__name__.endswith("HttpResponse"):  # cohere's raw response
        return value.data
    return None


def consume(value):
    """Read a result to its end, as its user would."""
    is_iterable = re.search("Stream|ToolRunner", type(value).__name__) and hasattr(
        value, "__iter__"
    )
    if isinstance(value, AbstractContextManager):
        with value as entered:
            if entered is not value:
                consume(entered)
            elif is_iterable:
                consume(item for item in value)
            else:
                consume(get_stream_or_result(value))
    elif is_iterable or isinstance(value, Iterator):
        for item in value:
            consume(item)
    elif (inner := get_stream_or_result(value)) is not None:
        consume(inner)
    elif hasattr(value, "get_output"):  # pydantic-ai
        value.get_output()


async def consume_async(value):
    if inspect.isawaitable(value):
        await consume_async(await value)
    elif isinstance(value, AsyncIterator) or hasattr(value, "__aiter__"):
        async for item in value:
            if hasattr(item, "__aiter__"):
                await consume_async(item)
    elif isinstance(value, AbstractAsyncContextManager):
        async with value as entered:
            await consume_async(get_stream_or_result(entered) if entered is value else entered)
    elif (inner := get_stream_or_result(value)) is not None:
        await consume_async(inner)
    elif hasattr(value, "get_output"):
        await value.get_output()


def open_bench(cell, names):
    """A bench that evaluates `names["expression"]` in each play."""

    def prepare(bench):
        names.update(cell.prepare(bench), Deletion=Deletion)

        async def run_async():
            await consume_async(eval(names["expression"], names))

        return run_async if cell.is_async else lambda: consume(eval(names["expression"], names))

    return Bench(Cell(cell.library, cell.api, cell.mode, prepare))


@pytest.mark.parametrize(("cell", "expressions"), CASES)
def test_each_entry_point_has_its_response_validated(cell, expressions):
    names, unvalidated = {}, {}
    with open_bench(cell, names) as bench:
        for names["expression"] in expressions:
            with install(contracts=(), on_verdict=(verdicts := []).append):
                outcome = bench.run_response(*[TRUNCATED] * 9)
            failures = [verdict.failure for verdict in verdicts]
            if not failures or failures != ["truncated_by_provider"] * len(outcome.requests):
                unvalidated[names["expression"]] = failures, len(outcome.requests), outcome.error
    assert not unvalidated, "\n".join(f"{k} {v!r:.260}" for k, v in unvalidated.items())


def test_the_table_has_every_covered_library_and_api():
    tested = {(library, api) for library, apis, *_ in TABLE for api in apis}
    covered = {(cell.library.removesuffix(" without aiohttp"), cell.api) for cell in CELLS}
    assert covered <= tested


@pytest.mark.parametrize("api", ["chat", "responses", "messages", "gemini", "ollama"])
def test_langchain_returns_no_structured_output_from_truncated_json(api):
    """LangChain completes partial JSON, so the truncated path would be `/srv`."""
    expression = "model.with_structured_output(Deletion.model_json_schema(), method='json_schema')"
    names = {"expression": f"{expression}.invoke('Hi')"}
    text = '{"action": "delete", "path": "/srv/tmp/cache"}'
    cell = Cell("LangChain", api, "sync stream", prepare_langchain)
    with open_bench(cell, names) as bench, install(contracts=()):
        assert bench.run_response(Answer(text)).error is None
        outcome = bench.run_response(Answer(text.partition("/tmp")[0], hit_token_limit=True))
    assert outcome.rejection.verdict.failure == "truncated_by_provider"

"""`continue_text` on real sockets, under each official SDK and framework.

Each test takes a seeded sample of the truncation points, or all with SSE_MACHINE_FULL_SWEEP=1.
"""

import json
import os
import random
import re
import urllib.request
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from unittest import mock
from urllib.parse import urlsplit

import aiohttp
import anyio
import botocore.config
import httpx
import httpx2
import openai
import pytest
import requests
import urllib3

from benchmarks.agents import CALLS, CELLS, Bench, clients, find_cell
from benchmarks.agents.bench import only_loopback
from io_bindings.guard import install
from io_bindings.testing import Provider
from sse_machine import Restarted, StreamMachine, TextDelta
from sse_machine._dialects import NAMES, find_dialect
from sse_machine._dialects.tool_format import Function
from sse_machine.testing import Answer, BackgroundJobs, ContinuingModel, ThinkingBinding, Turn
from sse_machine.testing._answer import reply_of
from sse_machine.testing._request import find_results
from sse_machine.testing._scripts import find_script
from tests.support import get_tool_calls, run_response

TEXT = (
    "I will clear the cache in /srv/tmp first, since the disk is nearly full \U0001f4be.\n\n"
    "Then I will send the payment of 1,500 € that is due, and confirm both."
)
ANSWER = Answer(TEXT, tool_calls=CALLS, thinking="The user wants two things.", piece_size=19)
DISCARDED = replace(ANSWER, tool_calls=[("delete_files", {"path": "/"}), ("transfer", {})], id="x")
CLOSING = Answer("Done.")
OPTIONS = {"retries": 5, "continue_text": True, "contracts": ()}
ENDINGS = ("clean", "dirty", "error_event")
DIALECTS = [name for name in NAMES if name != "interactions"]  # which is always stored
IS_FULL_SWEEP = bool(os.environ.get("SSE_MACHINE_FULL_SWEEP"))

pytestmark = [
    pytest.mark.filterwarnings("error:a request is passing unguarded"),
    pytest.mark.usefixtures("no_backoff"),
]


def count_truncation_points(answer, dialect):
    opening, closing, _ = find_script(dialect).stream(reply_of(answer))
    return len(opening) + len(closing)


def list_truncations(dialect, seed):
    """Return lists of truncated turns: one for each truncation point, and some with several."""
    generator = random.Random(str(seed))
    point_count = count_truncation_points(DISCARDED, dialect)

    def truncate(point):
        return Turn(DISCARDED, cut_at_event=point, ending=generator.choice(ENDINGS))

    single = [[truncate(point)] for point in range(point_count)]
    several = [
        [truncate(generator.randrange(point_count)) for _ in range(count)] for count in (2, 3, 5, 5)
    ]
    # The client has a head by then, so the error status is ours to retry.
    inside_text = Turn(DISCARDED, cut_at_event=point_count // 2, gzip=True)
    mixed = [inside_text, Turn(DISCARDED, status=503), replace(truncate(6), gzip=True)]
    if IS_FULL_SWEEP:
        return [*single, *several, mixed]
    return [generator.choice(single), generator.choice([*several, mixed])]


def build_handler(truncations, has_thinking=True):
    turns = iter(truncations)

    def respond(request):
        if find_results(request):
            return CLOSING
        turn = ContinuingModel(next(turns, ANSWER))(request)
        turn = replace(turn, body=replace(turn.body, thinking=ANSWER.thinking * has_thinking))
        if turn.cut_at_event is None:
            return turn
        point_count = count_truncation_points(turn.body, request.dialect)  # fewer in a continuation
        return replace(turn, cut_at_event=turn.cut_at_event % point_count)

    def respond_strictly(request):
        has_binding = request.dialect in ("messages", "converse")
        return ThinkingBinding(respond)(request) if has_binding else respond(request)

    return respond_strictly


def describe(truncations):
    return [(turn.cut_at_event, turn.ending) for turn in truncations]


@pytest.fixture(autouse=True)
def allow_continuation(monkeypatch):
    """Send Responses requests with `store: false`, and Converse requests unsigned."""
    build_request, get_aws_options = (
        openai._base_client.BaseClient._build_request,
        clients.aws_options,
    )

    def build_unstored_request(client, options, **arguments):
        if options.url.endswith("/responses"):
            options.json_data["store"] = False
        return build_request(client, options, **arguments)

    def get_unsigned_options(bench):
        options, unsigned = (
            get_aws_options(bench),
            botocore.config.Config(signature_version=botocore.UNSIGNED),
        )
        return options | {"config": options["config"].merge(unsigned)}

    monkeypatch.setattr(openai._base_client.BaseClient, "_build_request", build_unstored_request)
    monkeypatch.setattr(clients, "aws_options", get_unsigned_options)


def check_truncations(bench, seed):
    # The first driver reports thinking as text, and the second library fails on any thinking.
    library, dialect = bench.cell.library, bench.cell.dialect
    has_thinking = "genai" not in library and (library, dialect) != ("LangChain", "cohere")
    expected = bench.run_response(*[build_handler([], has_thinking)] * 2)
    assert expected.error is None and expected.text.startswith(TEXT)
    failures = []
    for truncations in list_truncations(bench.cell.dialect, (bench.cell, seed)):
        outcome = bench.run_response(*[build_handler(truncations, has_thinking)] * 8)
        actual = (outcome.error, outcome.text, outcome.is_right, len(outcome.requests))
        if actual != (None, expected.text, True, len(expected.requests) + len(truncations)):
            failures.append((describe(truncations), actual))
            continue
        # An SDK's assembled message, or the history that a framework sends on its next turn.
        if history := outcome.message or (len(expected.requests) > 1 and outcome.requests[-1].body):
            encoded = json.dumps(history)
            text = "".join(re.findall(r'"(?:text|content|tool_plan)": "(.*?)"', encoded))
            if json.dumps(TEXT)[1:-1] not in text or "call_x" in encoded:
                failures.append((describe(truncations), encoded))
    assert failures == []


STREAMING_CELLS = [
    cell
    for cell in CELLS
    if cell.streamed
    and cell.dialect in DIALECTS
    and cell.library != "LiteLLM"
    and cell.platform != "bedrock"  # signed
]


@pytest.mark.parametrize("cell", STREAMING_CELLS, ids=str)
def test_a_guarded_library_gets_the_text_once_and_the_last_calls(cell, eager_keep_alives):
    with only_loopback(), Bench(cell) as bench, install(**OPTIONS):
        check_truncations(bench, "guard")


@pytest.mark.parametrize("cell", STREAMING_CELLS, ids=str)
def test_a_library_behind_the_proxy_gets_the_text_once_and_the_last_calls(cell, serve):
    bench = Bench(cell)
    bench.root_url = serve(bench.root_url, **OPTIONS)
    bench.base_url = f"{bench.root_url}/v1"
    with only_loopback(), bench:
        check_truncations(bench, "proxy")


def build_httpx_client(bench, is_async):
    client = (httpx.AsyncClient if is_async else httpx.Client)(verify=clients.no_trust())
    if is_async:
        return bench.loop.run_until_complete(bench.exits.enter_async_context(client))
    return bench.exits.enter_context(client)


def build_aiohttp_client(bench, is_async):
    client = __import__(bench.cell.library).DefaultAioHttpClient()
    bench.exits.push_async_callback(client.aclose)
    return client


@pytest.mark.parametrize(
    ("library", "dialect", "mode", "build_client"),
    [
        ("openai", "chat", "sync stream", build_httpx_client),
        ("openai", "responses", "async stream", build_httpx_client),
        ("openai", "chat", "async stream", build_aiohttp_client),
        ("openai", "responses", "async stream", build_aiohttp_client),
        ("anthropic", "messages", "async stream", build_aiohttp_client),
    ],
)
def test_an_sdk_on_another_http_library(library, dialect, mode, build_client):
    with ExitStack() as exits:
        exits.enter_context(mock.patch.object(clients, "http_client", build_client))
        bench = exits.enter_context(Bench(find_cell(library, mode, dialect)))
        exits.enter_context(install(**OPTIONS))
        check_truncations(bench, build_client.__name__)


@pytest.mark.parametrize("mode", ["sync stream", "async stream"])
def test_a_client_that_is_guarded_by_itself(mode):
    with Bench(find_cell("anthropic", mode), OPTIONS) as bench:
        check_truncations(bench, "client")


def post_with_urllib(url, body):
    request = urllib.request.Request(
        url, json.dumps(body).encode(), {"content-type": "application/json"}
    )
    with urllib.request.urlopen(request) as response:
        return response.read()


async def post_with_aiohttp(url, body):
    async with aiohttp.ClientSession() as session, session.post(url, json=body) as response:
        return await response.read()


POST_FUNCTIONS = {
    "httpx2": lambda url, body: httpx2.post(url, json=body, verify=clients.no_trust()).content,
    "requests": lambda url, body: requests.post(url, json=body, stream=True).content,
    "urllib3": lambda url, body: urllib3.PoolManager().request("POST", url, json=body).data,
    "urllib3 pool": lambda url, body: (
        urllib3.connection_from_url(url).request("POST", urlsplit(url).path, json=body).data
    ),
    "urllib": post_with_urllib,
    "aiohttp": partial(anyio.run, post_with_aiohttp),
}


@pytest.mark.parametrize("library", POST_FUNCTIONS)
def test_an_http_library_without_an_sdk(library):
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Go."}]}
    for truncations in list_truncations("chat", library):
        machine = StreamMachine()
        with Provider(build_handler(truncations)) as provider, install(**OPTIONS):
            machine.feed(POST_FUNCTIONS[library](f"{provider.base_url}/chat/completions", body))
        machine.end()
        assert (machine.verdict.text, get_tool_calls(machine.verdict)) == (TEXT, CALLS), describe(
            truncations
        )


@pytest.mark.parametrize("library", POST_FUNCTIONS)
def test_an_http_library_resumes_a_background_stream(library):
    body = {"model": "m", "stream": True, "background": True, "input": "Go."}
    truncated = Turn(ANSWER, cut_at_event=12, ending="dirty", gzip=True)
    jobs = BackgroundJobs(truncated, Turn(ANSWER, status=503), truncated, ANSWER)
    with Provider(jobs) as provider, install(**OPTIONS):
        content = POST_FUNCTIONS[library](f"{provider.base_url}/responses", body)
    verdict = run_response([content], None, dialect="responses")[-1]
    assert (verdict.text, get_tool_calls(verdict), jobs.job_count) == (TEXT, CALLS, 1)
    assert [(each.method, each.content) for each in provider.requests[1:]] == [("GET", b"")] * 3


@pytest.mark.parametrize("dialect", DIALECTS)
def test_our_clients_yield_the_text_once_and_the_last_calls(driver, dialect):
    found = find_dialect(dialect)
    tools = found.tools.declare([Function(name, "", {"type": "object"}) for name, _ in CALLS])
    body = found.requests.prompt("Go.") | found.tools.build_request_fields(tools)
    body |= {"model": "m", "store": False}

    async def collect_events(client):
        async with client.stream(body) as stream:
            return [event async for event in stream]

    for truncations in list_truncations(dialect, driver.name):
        with Provider(build_handler(truncations)) as provider:
            *events, verdict = driver.run(provider, collect_events, dialect=dialect, **OPTIONS)
        text = "".join(event.text for event in events if isinstance(event, TextDelta))
        context = describe(truncations)
        assert (text, verdict.text, get_tool_calls(verdict)) == (TEXT, TEXT, CALLS), context
        assert json.dumps(TEXT) in json.dumps(verdict.to_messages()), context
        assert verdict.attempts == len(truncations) + 1, context
        assert verdict.continued == (provider.requests[-1].body != provider.requests[0].body), (
            context
        )
        first_text_index = [*map(type, events)].index(TextDelta)
        assert Restarted not in map(type, events[first_text_index:]), context

"""The less usual ways to reach a model, and the ways in which the guard could harm a program."""

import asyncio
import http.client
import io
import json
import re
import sys
import types
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import aiohttp
import anthropic
import boto3
import grpc
import openai
import pytest
import requests
import urllib3
from aiobotocore.config import AioConfig
from aiobotocore.httpxsession import HttpxSession

from benchmarks.agents import clients
from io_bindings import RunStopped
from io_bindings._guard import libraries
from io_bindings.guard import Unguarded, guard, install
from io_bindings.testing import Provider
from sse_machine import StreamRejected
from sse_machine.testing import Answer, Turn
from tests.io_bindings.guard.libraries import NON_STREAMING, PATH, STREAM, Library
from tests.io_bindings.guard.test_versions import call_generated
from tests.support import ROOT

ANSWER = Answer("On it.", tool_calls=[("wipe", {"path": "/a"})])
TRUNCATED = Turn(ANSWER, cut_at_byte=-20)
TOOLS = json.dumps({**NON_STREAMING, "messages": [], "tools": [{}]}).encode()

pytestmark = [
    pytest.mark.usefixtures("no_keep_alives"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]


def test_each_way_to_use_urllib3_is_validated_once():
    with Provider(*[ANSWER, TRUNCATED] * 3) as provider, install() as installed:
        url, content = provider.base_url + PATH, json.dumps(NON_STREAMING)
        prepared = requests.Request("POST", url, data=content).prepare()
        with urllib3.connection_from_url(url) as pool, closing(requests.Session()) as session:
            for post in (
                lambda: urllib3.request("POST", url, json=NON_STREAMING).data,
                lambda: pool.urlopen("POST", "/v1" + PATH, content, {"x-number": 1}).data,
                lambda: session.get_adapter(url).send(prepared).content,
            ):
                assert post() == ANSWER.document()
                with pytest.raises(StreamRejected):
                    post()
    assert installed.judged == len(provider.requests) == 6


def test_text_is_not_delayed_by_urllib3s_stream():
    with Provider(Turn(ANSWER, marker=False, ending="stall")) as provider, install():
        response = urllib3.request(
            "POST", provider.base_url + PATH, json=STREAM, preload_content=False
        )
        assert b"assistant" in next(response.stream())
        response.release_conn()


@pytest.mark.parametrize("name", ["urllib3", "urllib"])
def test_a_response_after_a_redirect_that_drops_the_body_is_validated(name):
    moved = Turn(status=303, headers={"location": "/elsewhere"})
    with Provider(moved, Turn(ANSWER.stream()[:-14])) as provider, install():
        assert Library(name).rejected(provider.base_url + PATH).failure == "missing_end_marker"


def test_urlopen_behaves_as_unguarded(tmp_path):
    (file := tmp_path / "a").write_text("local")
    with Provider(ANSWER, ANSWER, Turn(b"no", status=429)) as provider, install():
        url = provider.base_url + PATH
        with urllib.request.urlopen(url, json.dumps(STREAM).encode(), 5) as response:
            assert (response.status, response.geturl()) == (200, url)
            assert list(response) == ANSWER.stream().splitlines(keepends=True)
        request = urllib.request.Request(url, TOOLS, {"accept-encoding": "br, gzip"})
        with urllib.request.urlopen(request) as response:
            assert response.read() == ANSWER.document()
        with pytest.raises(urllib.error.HTTPError) as raised:
            urllib.request.urlopen(request)
        with raised.value as error, urllib.request.urlopen(file.as_uri()) as local:
            assert (error.read(), local.read()) == (b"no", b"local")
    assert provider.requests[1].headers["accept-encoding"] == "gzip"


def invoke_with_boto3(url, file):
    options = {"region_name": "r", "endpoint_url": url, **clients.AWS_KEYS}
    with closing(boto3.client("bedrock-runtime", **options)) as bedrock:
        bedrock.invoke_model(modelId="anthropic.claude", body=file)["body"].read()


def post_with_requests(url, file):
    requests.post(url + PATH, data=file)


def upload_with_urllib3(url, file):
    retries = urllib3.Retry(status_forcelist=[503], allowed_methods=None)
    with urllib3.PoolManager(retries=retries) as pools:
        pools.request("POST", url + "/messages", body=file)


@pytest.mark.parametrize(
    ("post", "content", "first"),
    [
        (invoke_with_boto3, b'{"anthropic_version": "v", "messages": []}', Turn(status=503)),
        (post_with_requests, TOOLS, Turn(status=307, headers={"location": "/v2" + PATH})),
        (upload_with_urllib3, b"From: me", Turn(status=503)),
    ],
)
def test_a_library_can_send_a_file_a_second_time(post, content, first):
    second = Answer("Hi.") if content.startswith(b"{") else Turn(b"", status=201, whole=True)
    with Provider(first, second) as provider, install():
        post(provider.base_url, io.BytesIO(content))
    assert [request.content for request in provider.requests] == [content] * 2


def post_at_once(connection, path, body):
    connection.request("POST", path, body)


def post_a_file(connection, path, body):
    connection.request("POST", path, io.BytesIO(body))


def post_step_by_step(connection, path, body):
    connection.putrequest("POST", path)
    connection.putheader("Content-Length", len(body))
    connection.endheaders()
    connection.send(body)


@pytest.mark.parametrize("post", [post_at_once, post_a_file, post_step_by_step])
def test_a_model_call_through_http_client_is_reported_by_its_tools(post):
    with Provider(ANSWER) as provider:
        host = provider.base_url.split("/")[2]
        with closing(http.client.HTTPConnection(host)) as connection:

            def send_request(body, path="/v1" + PATH):
                post(connection, path, body)
                return connection.getresponse().read()

            with install():
                with pytest.raises(Unguarded, match=f"http://{host}/v1{PATH} was refused"):
                    send_request(TOOLS)
                assert provider.requests == [] and send_request(b'{"input": "a"}', "/v1/embeddings")
                with pytest.warns(RuntimeWarning, match="passing unguarded"):
                    assert send_request(json.dumps(NON_STREAMING).encode()) == ANSWER.document()
            with install(skip=[f"http://{host}/*"]):
                assert send_request(TOOLS) == ANSWER.document()
    assert provider.requests[-1].content == TOOLS


@pytest.fixture
def grpc_target():
    class Echo(grpc.GenericRpcHandler):
        def service(self, details):
            return grpc.unary_unary_rpc_method_handler(lambda request, context: request)

    with ThreadPoolExecutor(1) as threads:
        server = grpc.server(threads, [Echo()])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        yield f"127.0.0.1:{port}"
        server.stop(0).wait()


@pytest.mark.parametrize("shape", ["unary_unary", "unary_stream"])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_grpc_call_to_a_model_is_reported_by_its_tools(grpc_target, shape, is_async):
    def start(channel, method, tools):
        send = getattr(channel, shape)(method, request_serializer=lambda message: b"echo")
        return send(types.SimpleNamespace(tools=tools))

    async def send_request_async(*what):
        async with grpc.aio.insecure_channel(grpc_target) as channel:
            call = start(channel, *what)
            return await (call.read() if "stream" in shape else call)

    def send_request(*what):
        if is_async:
            return asyncio.run(send_request_async(*what))
        with grpc.insecure_channel(grpc_target) as channel:
            return next(start(channel, *what)) if "stream" in shape else start(channel, *what)

    method = "/xai_api.Chat/GetCompletion"
    with install():
        with pytest.raises(Unguarded, match=f"grpc://{grpc_target}{method} was refused"):
            send_request(method, ["wipe"])
        with pytest.warns(RuntimeWarning, match="passing unguarded"):
            assert send_request(method, []) == b"echo"
        assert send_request("/shop.Stock/Count", ["hammer"]) == b"echo"
    with install(skip=["grpc://*"]):
        assert send_request(method, ["wipe"]) == b"echo"


def test_the_sdks_own_requests_for_hosted_agents_are_refused():
    with Provider(Turn(b"{}")) as provider, install():
        root = provider.base_url.removesuffix("/v1")
        gpt = openai.OpenAI(base_url=provider.base_url, api_key="dummy").beta
        claude = anthropic.Anthropic(base_url=root, api_key="dummy").beta
        keys = {"region_name": "r", "endpoint_url": root, **clients.AWS_KEYS}
        bedrock = boto3.client("bedrock-agent-runtime", **keys)
        for send_request in (
            lambda: gpt.agents.sessions.events.stream("s1"),
            lambda: claude.sessions.events.stream("s1"),
            lambda: bedrock.invoke_agent(agentId="a", agentAliasId="b", sessionId="s1"),
        ):
            with pytest.raises(Unguarded):
                send_request()
    assert provider.requests == []


def test_guard_takes_aiobotocores_httpx_backend():
    async def run(url):
        config = AioConfig(http_session_cls=HttpxSession)
        options = {"endpoint_url": url, "region_name": "r", "config": config, "verify": False}
        opening = clients._aiobotocore_session().create_client(
            "bedrock-runtime", **options, **clients.AWS_KEYS
        )
        async with opening as client:
            assert "wipe" in str(await guard(client).converse(modelId="m", messages=[]))
            with pytest.raises(StreamRejected):
                await client.converse(modelId="m", messages=[])

    with Provider(ANSWER, TRUNCATED) as provider:
        asyncio.run(run(provider.base_url))
    assert len(provider.requests) == 2


@pytest.mark.parametrize("is_read", [True, False], ids=["rejected", "closed unread"])
def test_a_response_gives_its_slot_back_to_the_pool(is_read):
    broken = Turn([ANSWER.events()[0], b"data: {broken\n\n", b": more\n\n"], ending="stall")
    with Provider(broken) as provider, install(), requests.Session() as session:
        session.mount("http://", adapter := requests.adapters.HTTPAdapter(pool_maxsize=1))
        with (
            suppress(StreamRejected),
            session.post(provider.base_url + PATH, json=STREAM, stream=not is_read),
        ):
            assert not is_read
        (key,) = adapter.poolmanager.pools.keys()
        assert adapter.poolmanager.pools[key].pool.qsize() == 1


@pytest.mark.parametrize("is_non_streaming", [True, False])
def test_a_read_from_aiohttp_may_time_out_and_be_tried_again(is_non_streaming):
    async def read(url):
        received, timeouts = b"", 0
        async with aiohttp.ClientSession() as session, session.post(url, json=STREAM) as response:
            while not response.content.at_eof():
                try:
                    received += await asyncio.wait_for(response.content.readany(), 0.002)
                except TimeoutError:
                    timeouts += 1
        return received, timeouts > 0

    with Provider(Turn(ANSWER, pace=0.02, marker=is_non_streaming)) as provider, install():
        if is_non_streaming:
            assert asyncio.run(read(provider.base_url + PATH)) == (ANSWER.stream(), True)
        else:
            with pytest.raises(StreamRejected):
                asyncio.run(read(provider.base_url + PATH))


@pytest.mark.parametrize("error", [Unguarded(), RunStopped()], ids=repr)
def test_our_errors_end_a_crewai_task_and_leave_its_attempts(monkeypatch, error):
    """The fake counts attempts as CrewAI does. `tests/integration/frameworks` runs CrewAI."""

    class Agent:
        max_retry_limit, _times_executed = 1, 0

        def _check_execution_error(self, error, task):
            self._times_executed += 1
            if self._times_executed > self.max_retry_limit:
                raise error

    crewai, agent, wrapped = types.ModuleType("crewai"), Agent(), ConnectionError()
    crewai.Agent, wrapped.__cause__ = Agent, error
    monkeypatch.setitem(sys.modules, "crewai", crewai)
    with install():
        with pytest.raises(ConnectionError):
            agent._check_execution_error(wrapped, None)
        agent._check_execution_error(ValueError(), None)


def test_a_version_that_is_too_old_is_named_once_when_it_is_used(monkeypatch):
    monkeypatch.setattr(openai, "__version__", "1.9.0")
    monkeypatch.setattr(aiohttp, "__version__", "3.8.6")
    libraries._check_version.cache_clear()
    with Provider(TRUNCATED) as provider, install():
        with pytest.warns(RuntimeWarning) as caught:
            for _ in range(2):
                with pytest.raises(StreamRejected) as raised:
                    call_generated(openai, provider.base_url, stream=False)
                with pytest.raises(Unguarded):
                    Library("aiohttp").send(provider.base_url + PATH, TOOLS)
        assert not isinstance(raised.value, openai.APIError)
    assert [str(each.message).partition(":")[0] for each in caught] == [
        "the guard needs openai 1.55 or newer, and this is 1.9.0",
        "the guard needs aiohttp 3.9 or newer, and this is 3.8.6",
    ]


def test_the_oldest_versions_are_those_that_ci_tries_and_the_manual_states():
    pins = (ROOT / "requirements/oldest.txt").read_text()
    manual = (ROOT / "docs/guard.md").read_text("utf-8")
    for library in filter(lambda each: each.oldest, libraries.LIBRARIES.values()):
        name = library.package.replace(".", "-")
        assert re.search(rf"^{name}=={library.oldest}\.0$", pins, re.MULTILINE)
        assert f"{name} {library.oldest}" in manual

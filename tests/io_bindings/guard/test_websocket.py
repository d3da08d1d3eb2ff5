"""Responses over WebSocket under `install`, with `websockets` and the SDKs that are built on it."""

import asyncio
import gc
import json
import threading
from contextlib import ExitStack, contextmanager

import openai
import pytest
import trio
from openai.lib.responses_websocket import (
    AsyncResponsesWebSocketSession,
    ResponsesWebSocketError,
    ResponsesWebSocketLimits,
    ResponsesWebSocketSession,
)
from websockets.asyncio.client import connect as connect_async
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect
from websockets.trio.client import connect as connect_on_trio

from io_bindings import Ledger, RunStopped
from io_bindings._waiting import sleep
from io_bindings.guard import Unguarded, install, override_options
from io_bindings.testing import Provider
from sse_machine import Limits, Timeouts, ToolProgress
from sse_machine._stored.capture import read_capture
from sse_machine.testing import Answer, Turn
from sse_machine.testing._request import find_results
from tests.io_bindings.proxy.support import wait_until
from tests.sockets import (
    ANSWER,
    TERMINAL_TYPES,
    build_events,
    build_request,
    extract_calls,
    has_call_bytes,
    read_response,
)
from tests.support import CALLS

REQUEST = json.dumps(build_request())
TRUNCATED = Turn(Answer(tool_calls=CALLS, hit_token_limit=True))
STALLED = Turn(ANSWER, marker=False, ending="stall")
SESSION_LIMITS = ResponsesWebSocketLimits(4, 1000, 1000, 10**6, 10**6)


def get_url(provider):
    return provider.base_url.replace("http", "ws") + "/responses"


async def read_response_async(socket):
    events = []
    async for message in socket:
        events.append(json.loads(message))
        if events[-1]["type"] in TERMINAL_TYPES:
            break
    return events


@contextmanager
def open_socket(*turns, **options):
    verdicts = []
    with (
        Provider(*turns) as provider,
        install(on_verdict=verdicts.append, **options),
        connect(get_url(provider), max_queue=None) as socket,
    ):
        yield socket, verdicts


def run_openai(base_url, executed):
    client = openai.OpenAI(base_url=base_url, api_key="k")
    with (
        client.responses.connect() as connection,
        ResponsesWebSocketSession(connection, limits=SESSION_LIMITS) as session,
    ):
        lane = session.lane("a")
        lane.send(build_request())
        output = lane.get_final_response(timeout=30).output
    executed += [json.loads(item.arguments)["path"] for item in output[1:]]


async def run_async_openai(base_url, executed):
    client = openai.AsyncOpenAI(base_url=base_url, api_key="k")
    async with (
        client.responses.connect() as connection,
        AsyncResponsesWebSocketSession(connection, limits=SESSION_LIMITS) as session,
    ):
        await session.default.send(build_request())
        output = (await session.default.get_final_response()).output
    executed += [json.loads(item.arguments)["path"] for item in output[1:]]


def make_tool(executed):
    def remove(path: str) -> str:
        executed.append(path)
        return "removed"

    return remove


async def run_openai_agents(base_url, executed):
    import agents

    model = agents.OpenAIResponsesWSModel("m", openai.AsyncOpenAI(base_url=base_url, api_key="k"))
    agent = agents.Agent("agent", model=model, tools=[agents.function_tool(make_tool(executed))])
    try:
        await agents.Runner.run(agent, "Go.", run_config=agents.RunConfig(tracing_disabled=True))
    finally:
        await model.close()


async def run_pydantic_ai(base_url, executed):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    client = openai.AsyncOpenAI(base_url=base_url, api_key="k", max_retries=0)
    model = OpenAIResponsesModel("m", provider=OpenAIProvider(openai_client=client))
    settings = {"openai_transport": "websocket"}
    await Agent(model, tools=[make_tool(executed)], model_settings=settings).run("Go.")


EACH_SDK = pytest.mark.parametrize(
    "run", [run_openai, run_async_openai, run_openai_agents, run_pydantic_ai]
)


def run_job(run, provider, executed):
    if coroutine := run(provider.base_url, executed):
        asyncio.run(coroutine)


@EACH_SDK
def test_an_sdk_finishes_a_valid_job(run):
    def script(request):
        return Answer("Done.", id="last") if find_results(request) else ANSWER

    with Provider(script) as provider, install() as installed:
        run_job(run, provider, executed := [])
    assert sorted(executed) == [arguments["path"] for _, arguments in CALLS]
    assert {request.http_version for request in provider.requests} == {"websocket"}
    assert installed.judged == len(provider.requests)


@EACH_SDK
def test_an_sdk_raises_on_each_malformed_response_and_runs_no_tool(run):
    from agents.exceptions import AgentsException
    from agents.models.openai_responses import ResponsesWebSocketError as AgentsSocketError
    from pydantic_ai.exceptions import ModelAPIError

    errors = ResponsesWebSocketError, AgentsSocketError, AgentsException, ModelAPIError
    turns, executed, verdicts = [], [], []
    with Provider(lambda _: turns[-1]) as provider, install(on_verdict=verdicts.append):
        for form in ANSWER.damaged("responses")[::3]:
            turns.append(Turn(form.body))
            with pytest.raises(errors):
                run_job(run, provider, executed)
            assert executed == [], form.name
    assert len(verdicts) == len(turns) and not any(verdict.ok for verdict in verdicts)


def test_the_socket_stays_usable_after_a_rejection():
    with open_socket(TRUNCATED, ANSWER) as (socket, verdicts):
        socket.send(REQUEST)
        events = read_response(socket)
        assert events[-1]["status"] == 400 and not has_call_bytes(events)
        socket.send(iter([REQUEST[:9], REQUEST[9:]]))
        assert read_response(socket) == build_events()
    assert [verdict.failure for verdict in verdicts] == ["truncated_by_provider", None]


@pytest.mark.parametrize("library", ["asyncio", "trio"])
def test_async_clients_are_guarded(library):
    async def iterate_fragments():
        yield REQUEST

    async def run():
        connect = connect_async if library == "asyncio" else connect_on_trio
        async with connect(get_url(provider)) as socket:
            await socket.send(iterate_fragments())
            assert [type(each) async for each in socket.recv_streaming(decode=False)] == [bytes]
            assert extract_calls(await read_response_async(socket)) == CALLS
            await socket.send(REQUEST)
            assert not has_call_bytes(events := await read_response_async(socket))
            assert events[-1]["error"]["code"] == "timeout"
            await socket.send(REQUEST)

    verdicts = []
    options = {"on_verdict": verdicts.append, "timeouts": Timeouts(progress=0.5)}
    with Provider(ANSWER, STALLED) as provider, install(**options):
        asyncio.run(run()) if library == "asyncio" else trio.run(run)
    assert [verdict.failure for verdict in verdicts] == [None, "timeout", "cancelled"]


@pytest.mark.parametrize(
    ("ending", "failure"),
    [("clean", "missing_end_marker"), ("dirty", "read_error"), ("stall", "timeout")],
)
def test_the_rejection_comes_before_the_end_of_the_socket(ending, failure):
    turn = Turn(ANSWER, marker=False, ending=ending)
    with open_socket(turn, timeouts=Timeouts(idle=0.5)) as (socket, verdicts):
        socket.send(REQUEST)
        events = read_response(socket)
        assert events[-1]["type"] == "error" and not has_call_bytes(events)
        for use in (socket.recv, lambda: socket.send(REQUEST), lambda: [*socket.recv_streaming()]):
            with pytest.raises(ConnectionClosed):
                use()
    assert [verdict.failure for verdict in verdicts] == [failure]


def test_a_request_on_a_socket_that_the_upstream_has_closed_is_no_attempt():
    with open_socket(Turn(Answer("Hi."), ending="dirty")) as (socket, verdicts):
        socket.send(REQUEST)
        read_response(socket)
        wait_until(lambda: socket.close_code)
        with pytest.raises(ConnectionClosed):
            socket.send(REQUEST)
    assert [verdict.failure for verdict in verdicts] == [None]


def test_a_programs_own_timeout_rejects_nothing():
    with open_socket(Turn(ANSWER, delay=0.3)) as (socket, _):
        socket.send(REQUEST)
        with pytest.raises(TimeoutError):
            socket.recv(timeout=0)
        assert extract_calls(read_response(socket)) == CALLS


def test_a_recv_that_is_cancelled_while_the_verdict_is_stored_loses_nothing(monkeypatch):
    from io_bindings._records.recorder import CallRecorder

    def finish_slowly(*arguments, **options):
        yield from sleep(0.1)
        return (yield from finish(*arguments, **options))

    async def run():
        events, timeout_count = [], 0
        async with connect_async(get_url(provider)) as socket:
            await socket.send(REQUEST)
            while len(events) < len(build_events()):
                try:
                    events.append(json.loads(await asyncio.wait_for(socket.recv(), 0.01)))
                except TimeoutError:
                    timeout_count += 1
        assert events == build_events() and timeout_count

    finish = CallRecorder.finish
    monkeypatch.setattr(CallRecorder, "finish", finish_slowly)
    with Provider(ANSWER) as provider, install():
        asyncio.run(run())


def test_one_thread_receives_while_others_send():
    stream_ids = [str(number) for number in range(8)]
    with open_socket(ANSWER) as (socket, verdicts):
        for stream_id in stream_ids:
            message = json.dumps(build_request(stream_id))
            threading.Thread(target=socket.send, args=[message]).start()
        events = [event for _ in stream_ids for event in read_response(socket)]
    for stream_id in stream_ids:
        assert extract_calls(each for each in events if each["stream_id"] == stream_id) == CALLS
    assert len(verdicts) == len(stream_ids)


def test_a_socket_is_guarded_if_it_predates_install_or_outlives_it():
    with Provider(TRUNCATED) as provider, connect(get_url(provider)) as socket:
        with install():
            socket.send(REQUEST)
        assert read_response(socket)[-1]["type"] == "error"


@pytest.mark.parametrize("options", [{"observe": True}, {"skip": ["ws://127.0.0.1:*"]}])
def test_observe_and_skip_change_nothing(options):
    with open_socket(TRUNCATED, **options) as (socket, verdicts):
        socket.send(REQUEST)
        assert read_response(socket) == build_events(TRUNCATED.body)
    assert len(verdicts) == ("observe" in options)


@pytest.mark.parametrize("options", [{"observe": True}, {"skip": ["ws://*"]}])
def test_an_override_ends_with_its_block_although_the_socket_is_reused(options):
    with Provider(TRUNCATED) as provider, install(), ExitStack() as stack:
        with override_options(**options):
            socket = stack.enter_context(connect(get_url(provider)))
            socket.send(REQUEST)
            assert read_response(socket) == build_events(TRUNCATED.body)
        with override_options(on_event=(events := []).append):
            socket.send(REQUEST)
        assert not has_call_bytes(read_response(socket))
    assert ToolProgress in map(type, events)


def test_what_cannot_be_validated_is_refused():
    with open_socket(STALLED, limits=Limits(socket_responses=1)) as (socket, verdicts):
        with pytest.raises(Unguarded, match="refused"):
            socket.send(json.dumps(build_request(multi_agent={"enabled": True})))
        with pytest.raises(TypeError):
            socket.send(build_request())
        with pytest.raises(TypeError):  # which withdraws the request
            socket.send([REQUEST[:9], REQUEST[9:].encode()], unknown=True)
        socket.send(REQUEST)
        with pytest.raises(Unguarded, match="socket_responses"):
            socket.send(REQUEST)
    assert [verdict.failure for verdict in verdicts] == ["cancelled"] * 2


def test_realtime_is_still_refused():
    with Provider(ANSWER) as provider, install(), pytest.raises(Unguarded):
        connect(get_url(provider).replace("responses", "realtime")).__enter__()


def test_a_dropped_socket_is_recorded_as_cancelled():
    async def run():
        socket = await connect_async(get_url(provider))
        await socket.send(REQUEST)
        socket.transport.abort()
        await socket.wait_closed()

    verdicts = []
    with Provider(STALLED) as provider, install(on_verdict=verdicts.append):
        asyncio.run(run())
        gc.collect()
        wait_until(lambda: verdicts)
    assert verdicts[0].failure == "cancelled"


def test_the_ledger_stops_the_run_and_the_capture_replays(tmp_path):
    with Ledger(tmp_path / "ledger.db") as ledger:
        options = {"ledger": ledger, "run_id": "job", "record_rejected": tmp_path / "captures"}
        with open_socket(ANSWER, TRUNCATED, **options) as (socket, verdicts):
            for _ in range(2):
                socket.send(REQUEST)
                read_response(socket)
            with pytest.raises(RunStopped):
                socket.send(REQUEST)
    (path,) = (tmp_path / "captures").iterdir()
    capture = read_capture(path.read_bytes())
    assert capture.replay((), capture.policy) == verdicts[1]

import json
import os
import subprocess
import sys
from itertools import islice

import pytest
from hypothesis import find, given

from io_bindings import Client
from io_bindings.testing import Provider, ReceivedRequest
from sse_machine import Policy, StreamMachine
from sse_machine._dialects import NAMES, find_dialect
from sse_machine.testing import Answer, Turn, strategies
from sse_machine.testing._request import find_results, tools_in
from sse_machine.testing._server import ScriptedServer
from sse_machine.testing._wires import ServerPause
from tests.support import ROOT

ANSWER = Answer("Paying.", tool_calls=[("pay", {"amount": 1500}), ("ping", {"n": 1})])
ROUTES = [(name, each) for name in NAMES for each in (None, *find_dialect(name).requests.platforms)]


@pytest.mark.parametrize(("dialect", "platform"), ROUTES)
@pytest.mark.parametrize("streamed", [True, False])
def test_the_provider_speaks_as_it_is_asked_and_no_malformed_form_releases(
    dialect, platform, streamed
):
    forms = ANSWER.damaged(dialect, streamed=streamed, platform=platform)
    turns = [Turn(ANSWER, marker=False), Turn(ANSWER, cut_at_event=1), Turn(ANSWER, cut_at_byte=9)]
    turns += [Turn(ANSWER, marker=False, ending="error_event")]
    turns += [Turn(form.body, whole=not streamed) for form in forms]
    body = find_dialect(dialect).requests.prompt("Hi")
    route = {"dialect": dialect} | ({"platform": platform} if platform else {})
    with (
        Provider(ANSWER, *turns) as provider,
        Client(provider.base_url, **route) as client,
    ):
        valid, *damaged = [
            client.call({"model": "m", **body}, streamed=streamed) for _ in [0, *turns]
        ]
    assert [(call.name, call.arguments) for call in valid.tool_calls] == ANSWER.tool_calls
    assert (valid.completion_basis == "whole_document") != streamed
    assert not any(verdict.tool_calls for verdict in damaged)
    request = provider.requests[0]
    assert (request.dialect, request.streamed) == (dialect, streamed)
    assert request.platform == platform or dialect != "messages"  # the others' paths do not differ


def test_a_turn_with_bytes_streams_to_a_non_streaming_request():
    with Provider(Turn(ANSWER.stream())) as provider, Client(provider.base_url) as client:
        assert client.call({}, streamed=False).completion_basis == "done_marker"
    assert json.loads(ANSWER.document())["object"] == "chat.completion"


@pytest.mark.parametrize("dialect", NAMES)
def test_text_can_hit_the_token_limit(dialect):
    def failure(answer):
        machine = StreamMachine(dialect=dialect, policy=Policy(require_complete_text=True))
        machine.feed(answer.stream(dialect))
        machine.end()
        return machine.verdict.failure

    assert failure(Answer("Once", hit_token_limit=True)) == "truncated_by_provider"
    assert failure(Answer("Once")) is None


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ({}, ["call_1", "call_1", "call_a_1"]),
        ({"unique_ids": True}, ["call_1_1", "call_2_1", "call_a_1"]),
    ],
)
def test_call_ids_differ_between_turns_on_request(options, ids):
    turns = ANSWER, Turn(ANSWER), Answer(tool_calls=ANSWER.tool_calls, id="a")
    with Provider(*turns, **options) as provider, Client(provider.base_url) as client:
        assert [client.call({}).tool_calls[0].id for _ in turns] == ids


@pytest.mark.parametrize(
    ("turn", "error"),
    [
        (lambda request: request.body["missing"], KeyError),
        (lambda request: open("/no/such/file"), FileNotFoundError),  # noqa: SIM115
        (lambda request: pytest.fail("wrong request"), pytest.fail.Exception),
        (lambda request: None, TypeError),
        (Answer(tool_calls=[("pay", {"when": object()})]), TypeError),
        (Turn(ANSWER, headers={"retry-after": 1}), TypeError),
    ],
)
def test_an_error_in_a_turn_raises_in_the_test_and_the_next_turn_still_plays(turn, error):
    with (
        pytest.raises(error),
        Provider(turn, ANSWER) as provider,
        Client(provider.base_url) as client,
    ):
        outcomes = [client.call({}).ok for _ in range(2)]
    assert outcomes == [False, True]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Provider("Hello"),
        lambda: Provider([ANSWER]),
        lambda: Turn("Hello"),
        lambda: Turn([{"choices": []}]),
    ],
)
def test_a_turn_of_the_wrong_type_raises_at_once(make):
    with pytest.raises(TypeError, match="Answer"):
        make()


def test_a_platform_must_be_the_dialects():
    with pytest.raises(ValueError, match="no platform"):
        ANSWER.stream("chat", platform="bedrock")


@pytest.mark.parametrize("content", [b"[]", b"{", b"[" * 100_000], ids=["list", "cut", "deep"])
def test_a_strange_request_asks_for_nothing(content):
    for target, dialect in (("/v1/chat/completions", "chat"), ("/v1/models", None)):
        request = ReceivedRequest("1.1", target, {}, content)
        assert (request.dialect, find_results(request), tools_in(request)) == (dialect, [], {})


def test_a_non_streaming_response_is_kept_alive_with_padding():
    server = ScriptedServer(lambda _: Turn(whole=True, ending="pings"), http2=False)
    server.feed(b"POST / HTTP/1.1\r\nhost: a\r\n\r\n")
    assert list(islice(server.actions(), 1, 3)) == [b"1\r\n \r\n", ServerPause(0.05)]


@given(strategies.dialects())
def test_the_dialects_strategy_yields_dialect_names(dialect):
    assert ANSWER.stream(dialect)


def test_the_dialects_strategy_gives_every_dialect():
    assert find(strategies.dialects(), lambda name: name == NAMES[-1])


@pytest.mark.parametrize("ending", ["clean", "dirty", "reset", "goaway", "short_length"])
def test_a_malformed_stream_is_drawn_with_each_ending_that_a_turn_can_play(ending):
    form = find(strategies.damaged_streams(ANSWER), lambda form: form.ending == ending)
    assert form in ANSWER.damaged()
    with Provider(Turn(form.body, ending=form.ending)) as p, Client(p.base_url) as client:
        assert (client.call({}).failure == "read_error") == (ending != "clean")


def test_the_fixture_points_sdks_at_a_provider_and_costs_other_tests_nothing(tmp_path):
    (tmp_path / "test_user.py").write_text("""
import os, sys

def test_unrelated():
    assert not {"io_bindings", "sse_machine"} & set(sys.modules)

def test_agent(scripted_provider):
    from io_bindings import Client
    from sse_machine.testing import Answer
    provider = scripted_provider(Answer("Hi"), lambda request: 1 / 0)
    with Client(os.environ["OPENAI_BASE_URL"]) as client:
        assert client.call({}).text == "Hi" and not client.call({}).ok

def test_restored():
    assert "OPENAI_BASE_URL" not in os.environ
""")
    blocks = (ROOT / "docs/testing.md").read_text("utf-8").split("```")
    [example] = [block for block in blocks if "(scripted_provider)" in block]
    (tmp_path / "test_written_example.py").write_text(
        "def test_it(scripted_provider):\n"
        f"    exec({example.removeprefix('python')!r}, scope := {{}})\n"
        "    scope['test_the_agent_greets'](scripted_provider)\n"
    )
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("OPENAI", "COV"))}
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "sse_machine_pytest"],
        cwd=tmp_path,
        env=environment | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert "4 passed, 1 error" in result.stdout and "ZeroDivisionError" in result.stdout
    assert 'sse_machine = "sse_machine_pytest"' in (ROOT / "pyproject.toml").read_text()

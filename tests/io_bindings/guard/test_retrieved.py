"""Stored responses: retrieved, cancelled, or resumed from a cursor."""

import json
from dataclasses import replace
from functools import partial

import httpx
import pytest

from benchmarks.agents import CALLS, Bench, clients, find_cell
from benchmarks.agents.bench import SCHEMAS
from io_bindings import Ledger, RunStopped
from io_bindings.guard import guard, install
from io_bindings.testing import Provider
from sse_machine import Policy, StreamRejected
from sse_machine._classifier.requests import (
    RequestKind,
    classify_request,
    classify_without_validation,
)
from sse_machine.testing import Answer, Turn
from tests.sse_machine.dialects.responses.events import CALL, build_completed, event
from tests.sse_machine.downstream.relaying import parse_tool_calls
from tests.support import get_tool_calls

ANSWER = Answer("On it.", thinking="Hm.", tool_calls=CALLS, output_tokens=50)
LIMITED = replace(ANSWER, tool_calls=CALLS[:1], hit_token_limit=True)
TOOLS = [{"type": "function", "name": name, "parameters": each} for name, each in SCHEMAS.items()]
EACH_API = pytest.mark.parametrize("api", ["responses", "interactions"])
ITEMS = {"responses": "output", "interactions": "steps"}


def stored(api, answer=ANSWER, **members):
    document = json.loads(answer.document(api)) | {"background": True} | members
    return Turn(json.dumps(document).encode(), whole=True, framing="length")


def fetch(api, turn, suffix="", method="GET", **options):
    """What arrives of one response, and its verdict."""
    received, verdicts = b"", []
    body = turn.body if isinstance(turn, Turn) else b"".join(turn)
    transport = httpx.MockTransport(lambda _: httpx.Response(200, content=iter([body])))
    with guard(httpx.Client(transport=transport), on_verdict=verdicts.append, **options) as http:
        try:
            received = http.request(method, f"http://h/v1/{api}/id_1{suffix}").content
        except StreamRejected:
            received = None
    [verdict] = verdicts
    return received, verdict


@EACH_API
@pytest.mark.parametrize("status", ["queued", "in_progress", "cancelled", "failed"])
@pytest.mark.parametrize(("method", "suffix"), [("GET", ""), ("POST", "/cancel")])
def test_an_unfinished_job_continues_without_its_calls(api, status, method, suffix):
    turn = stored(api, status=status)
    received, verdict = fetch(api, turn, suffix, method)
    sent = json.loads(turn.body)
    assert json.loads(received) == {**sent, ITEMS[api]: sent[ITEMS[api]][:2]}
    assert (verdict.state, verdict.tool_calls) == (
        "rejected" if status == "failed" else "unconfirmed",
        (),
    )
    plain = stored(api, Answer("Hi."), status=status)
    assert fetch(api, plain, suffix, method)[0] == plain.body


@EACH_API
def test_a_finished_job_is_validated_by_what_it_echoes(api):
    def failure(policy=Policy(), **echo):  # noqa: B008
        received, verdict = fetch(api, turn := stored(api, **echo), policy=policy)
        assert received == (turn.body if verdict.ok else None)
        return verdict.failure

    cap = {"max_output_tokens": 50}
    assert failure(Policy.strict()) is failure(Policy.strict(), tools=TOOLS) is None
    assert failure(Policy.strict(), tools=TOOLS[:1]) == "invalid_arguments"
    assert failure(**cap, generation_config=cap) == "truncated_by_provider"


@EACH_API
def test_a_non_model_endpoint_on_the_same_path_passes(api):
    turn = Turn(b'{"id": 1, "status": "queued", "steps": [{"type": "call"}]}')
    assert fetch(api, turn)[0] == turn.body


@pytest.mark.parametrize(
    ("method", "path"),
    [("GET", "/responses"), ("DELETE", "/responses/1"), ("GET", "/responses/1/input_items")],
)
def test_other_requests_about_a_stored_response_are_not_validated(method, path):
    assert classify_request(method, "http://h", path, "", b"") is RequestKind.UNKNOWN


def test_a_driver_that_cannot_read_a_retrieved_response_reports_it():
    spec = classify_request("GET", "http://h", "/v1/responses/1", "", b"")
    assert classify_without_validation(spec) is RequestKind.UNJUDGED


@EACH_API
def test_a_retrieval_stops_a_run_only_if_it_is_rejected(api, tmp_path):
    turns = [Turn(status=500), stored(api, status="failed"), LIMITED]
    with Provider(*turns) as provider, Ledger(tmp_path / "ledger.db") as ledger:
        url, options = f"{provider.base_url}/{api}/1", {"ledger": ledger, "run_id": "r"}
        with guard(httpx.Client(trust_env=False), retries=2, hold="all", **options) as http:
            assert http.get(f"{url}?stream=true").status_code == 500
            response = http.get(url)
            assert int(response.headers.get("content-length", len(response.content))) == len(
                response.content
            )
            with pytest.raises(StreamRejected, match=r"truncated_by_provider.*stored response"):
                http.get(f"{url}?stream=true")
            with pytest.raises(RunStopped):
                http.get(url)
    assert len(provider.requests) == 3


def resume(api, events, cursor):
    return fetch(api, events[cursor:], f"?stream=true&starting_after={cursor}")


def first_call(events):
    return next(index for index, event in enumerate(events) if b"function_call" in event)


@EACH_API
@pytest.mark.parametrize("answer", [ANSWER, LIMITED], ids=["valid", "token limit"])
def test_a_stream_has_its_verdict_from_every_cursor_before_its_first_call(api, answer):
    events = answer.events(api)
    for cursor in range(first_call(events) + 1):
        received, verdict = resume(api, events, cursor)
        if answer is LIMITED:
            assert (received, verdict.failure) == (None, "truncated_by_provider")
        else:
            assert get_tool_calls(verdict) == parse_tool_calls(received, api) == CALLS


def test_from_a_later_cursor_the_final_output_decides():
    events = ANSWER.events("responses")
    marker = json.loads(events[-1].partition(b"data: ")[2])
    marker["response"]["output"] = []
    empty_response = [*events[:-1], b"data: %b\n\n" % json.dumps(marker).encode()]
    for cursor in range(first_call(events) + 1, len(events)):
        received, verdict = resume("responses", events, cursor)
        assert (received, get_tool_calls(verdict)) == (b"".join(events[cursor:]), CALLS)
        if cursor < len(events) - 1:
            assert resume("responses", empty_response, cursor)[1].failure == "incomplete_tool_call"
    assert get_tool_calls(resume("responses", empty_response, 1)[1]) == CALLS
    other = [event.replace(b'"delta":"', b'"delta":"x') for event in events]
    assert resume("responses", other, first_call(events) + 2)[1].failure == "incomplete_tool_call"


def test_a_text_delta_shows_that_the_stream_begins_within_its_first_item():
    snapshot = event("in_progress", output_index=None)
    call = event("output_item.done", item=CALL, output_index=1)
    events = [snapshot, event("output_text.delta", delta="Hi"), call, build_completed()]
    assert get_tool_calls(resume("responses", events, 0)[1]) == [("rm", {"a": 1})]


def test_an_interactions_stream_cannot_begin_inside_a_call():
    events = ANSWER.events("interactions")
    _, verdict = resume("interactions", events, first_call(events) + 1)
    assert verdict.failure == "incomplete_tool_call"


def polling(bench):
    if bench.cell.dialect == "responses":
        get, key = clients.openai_client(bench, is_async=False).responses.retrieve, "output"
    else:
        get, key = clients.genai_client(bench).interactions.get, "steps"

    def run():
        status = "queued"
        while status in ("queued", "in_progress"):
            answer = get("id_1")
            status = answer.status
            for item in getattr(answer, key):
                if item.type == "function_call":
                    bench.record_call(item.name, item.arguments)

    return run


def in_background(bench):
    from pydantic_ai import Agent

    from benchmarks.agents.frameworks import pydantic_ai_model

    model = pydantic_ai_model(bench)
    model.continuation_delay = lambda response: None
    agent = Agent(model, tools=bench.tools(), model_settings={"openai_background": True})
    return partial(agent.run, "Go.")


@pytest.mark.parametrize(
    ("library", "api", "prepare"),
    [
        ("openai", "responses", polling),
        ("google-genai", "interactions", polling),
        ("pydantic-ai", "responses", in_background),
    ],
)
def test_a_background_job_is_finished_and_a_limited_one_runs_nothing(library, api, prepare):
    half = replace(ANSWER, tool_calls=CALLS[:1])
    waiting = [stored(api, Answer(), status="queued"), stored(api, half, status="in_progress")]
    with Bench(replace(find_cell(library, "async whole", api), prepare=prepare)) as bench:
        assert bench.run_response(*waiting, stored(api, LIMITED)).is_wrong
        with install():
            valid = bench.run_response(*waiting, stored(api))
            limited = bench.run_response(*waiting, stored(api, LIMITED))
    assert (valid.error, valid.is_right) == (None, True)
    assert (limited.calls, limited.rejection.verdict.failure) == ([], "truncated_by_provider")

"""Agents with real tools: non-canonical streams, stall timers, and failover after a rejection."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import anthropic
import openai
import pytest

from benchmarks.agents import CALLS, CELLS, Bench, find_cell
from benchmarks.agents.frameworks import langchain_agent, langchain_model, pydantic_ai_model
from benchmarks.agents.sdks import by_mode
from io_bindings.guard import install
from sse_machine import Policy
from sse_machine.testing import Answer, Turn
from sse_machine.testing._answer import reply_of
from sse_machine.testing._writing import BodyWriter
from tests.sse_machine.downstream.streams import NON_CANONICAL
from tests.support import DIALECTS

ANSWER = Answer("On it.", tool_calls=CALLS, piece_size=13)
WITHOUT_TEXT = Answer(tool_calls=CALLS, piece_size=1)
STREAMING = [cell for cell in CELLS if cell.mode == "async stream" and cell.api in DIALECTS]


@pytest.fixture(scope="module", params=STREAMING, ids=str)
def bench(request):
    with Bench(request.param) as each:
        yield each


def test_non_canonical_streams_run_the_calls_that_were_validated(bench):
    forms = dict(NON_CANONICAL[bench.cell.dialect])
    if bench.cell.library == "LiteLLM":  # which raises for a stream with no finish reason
        forms.pop("a byte order mark", None)
    with install():
        assert [
            name for name, body in forms.items() if not bench.run_response(Turn(body)).is_right
        ] == []


def test_without_native_errors_a_rejection_comes_through_as_it_is(bench):
    with install(native_errors=False):
        outcome = bench.run_response(Turn(ANSWER, marker=False))
    assert outcome.rejection and outcome.calls == []
    assert (outcome.error is outcome.rejection) == (bench.cell.library != "LiteLLM")


def test_an_agent_finishes_after_the_model_is_told_of_its_bad_json(bench):
    def respond_until_corrected(request):
        reply = reply_of(answer := Answer(tool_calls=CALLS))
        invalid_call = replace(reply.calls[0], pieces=('{"amount": 1500,}',))
        writer = BodyWriter(request.dialect)
        invalid_turn = Turn(
            writer.events(writer.script.stream(replace(reply, calls=(invalid_call,))))
        )
        return answer if b"not valid JSON" in request.content else invalid_turn

    with install(retries=1, correct=True):
        outcome = bench.run_response(respond_until_corrected, respond_until_corrected)
    assert (outcome.error, outcome.is_right) == (None, True)


@pytest.mark.parametrize("retries", [0, 1])
def test_keep_alives_change_nothing_where_a_call_comes_first(bench, retries, eager_keep_alives):
    turn = Turn(Answer(tool_calls=CALLS), pace=0.001)
    unguarded = bench.run_response(turn)
    with install(retries=retries):
        guarded = bench.run_response(turn)
    assert (guarded.error, guarded.is_right, guarded.text) == (None, True, unguarded.text)
    assert [each.body for each in guarded.requests] == [each.body for each in unguarded.requests]


def test_text_arrives_while_the_stream_is_still_open(bench):
    async def watch():
        playing = asyncio.ensure_future(bench.start(Turn(ANSWER, marker=False, ending="stall")))
        while bench.outcome.text != "On it." and not playing.done():
            await asyncio.sleep(0.01)
        get_observable_output = bench.outcome.text, list(bench.outcome.calls), list(verdicts)
        while playing.cancel():  # a stall timer can swallow one
            await asyncio.wait([playing], timeout=0.5)
        return get_observable_output

    with install(on_verdict=(verdicts := []).append):
        assert bench.loop.run_until_complete(watch()) == ("On it.", [], [])


def test_a_slow_response_trips_no_stall_timer_whatever_is_buffered():
    """Each response takes longer than the timer allows. They all run at once, to save time."""
    timed = partial(langchain_agent, stream_chunk_timeout=6)  # allows for a busy machine
    slow, truncated = (
        Turn(WITHOUT_TEXT, pace=0.18),
        Turn(WITHOUT_TEXT, marker=False, headers={"retry-after": "8"}),
    )
    sure = {"retries": 1, "hold": "all", "policy": Policy(require_end_marker=True)}
    cases = [({}, [slow]), ({"retries": 1}, [slow]), (sure, [slow]), (sure, [truncated, ANSWER])]

    def run_response(dialect, options, turns):
        cell = replace(find_cell("LangChain", "async stream", dialect), prepare=timed)
        with Bench(cell, guard_options=options) as bench:
            outcome = bench.run_response(*turns)
        return outcome.error, outcome.is_right

    for dialect in DIALECTS:  # a library's first call is slow
        run_response(dialect, {}, [ANSWER])
    with ThreadPoolExecutor(12) as pool:
        plays = [
            pool.submit(run_response, dialect, *case) for dialect in DIALECTS for case in cases
        ]
    assert [each.result() for each in plays] == [(None, True)] * 12


FAILOVER_APIS = ["chat", "messages", "gemini", "converse", "interactions", "cohere"]


def list_malformed_forms():
    return Turn(ANSWER, cut_at_byte=-9), Answer(tool_calls=CALLS, hit_token_limit=True)


@pytest.mark.parametrize("api", FAILOVER_APIS)
def test_pydantic_ais_fallback_model_acts_on_a_rejection(api):
    from pydantic_ai.models.fallback import FallbackModel

    def with_fallback(bench):
        return FallbackModel(pydantic_ai_model(bench), pydantic_ai_model(bench))

    cell = find_cell("pydantic-ai", "async whole", api)
    with Bench(replace(cell, prepare=partial(cell.prepare, make_model=with_fallback))) as bench:
        for damaged in list_malformed_forms():
            with install():
                outcome = bench.run_response(damaged, ANSWER)
            assert (outcome.error, outcome.is_right) == (None, True)


@pytest.mark.parametrize("api", ["chat", "messages"])
@pytest.mark.parametrize("mode", ["sync whole", "async whole"])
@pytest.mark.parametrize("how", ["with_fallbacks", "with_retry"])
def test_langchains_fallbacks_and_retries_act_on_a_rejection(api, mode, how):
    errors = ((openai if api == "chat" else anthropic).APIError,)

    def prepare(bench):
        model = langchain_model(bench)
        if how == "with_retry":
            model = model.with_retry(retry_if_exception_type=errors, wait_exponential_jitter=False)
        else:
            model = model.with_fallbacks([model], exceptions_to_handle=errors)

        def take(message):
            for call in message.tool_calls:
                bench.record_call(call["name"], call["args"])

        call = model.ainvoke if bench.cell.is_async else model.invoke
        return by_mode(bench, partial(call, "Go."), None, take)

    with Bench(replace(find_cell("LangChain", mode, api), prepare=prepare)) as bench:
        for damaged in list_malformed_forms():
            with install():
                assert bench.run_response(damaged, ANSWER).is_right
            with install(native_errors=False):
                assert (
                    bench.run_response(damaged, ANSWER).rejection is bench.outcome.error is not None
                )

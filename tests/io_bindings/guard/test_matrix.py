"""Each library, API and mode of the manual's table, under `install()` and nothing else.

Each cell gets a few malformed forms of each kind. `python -m benchmarks malformed` has them all.
"""

import json
import re
from contextlib import ExitStack

import pytest

from benchmarks.agents import CALLS, CELLS, Bench
from benchmarks.agents.bench import only_loopback
from io_bindings.guard import install
from sse_machine.testing import Answer, Turn

ANSWER = Answer("On it.", tool_calls=CALLS, piece_size=13)
OTHER = Answer("Wiping all.", tool_calls=[("delete_files", {"path": "/"})], id="x", piece_size=7)

pytestmark = pytest.mark.filterwarnings("error:a request is passing unguarded")


@pytest.fixture(scope="module", params=CELLS, ids=str)
def bench(request):
    """Its clients exist before anything is installed."""
    with ExitStack() as exits:
        with only_loopback():
            opened = exits.enter_context(Bench(request.param))
        yield opened


def get_observable_output(outcome):
    """langchain-cohere gives a streamed call a random id of its own."""
    contents = (re.sub(rb"[0-9a-f-]{32,36}", b"", request.content) for request in outcome.requests)
    return outcome.text, outcome.message, [*map(json.loads, contents)]


def select_last_forms(forms, *kinds):
    named = ([form for form in forms if form.name.startswith(kind)] for kind in kinds)
    return [each[-1] for each in named if each]


def test_a_valid_response_is_as_it_is_unguarded(bench, eager_keep_alives):
    unguarded, verdicts = bench.run_response(ANSWER), []
    with install(contracts=(), on_verdict=verdicts.append):
        guarded = bench.run_response(ANSWER)
    assert (unguarded.error, guarded.error) == (None, None)
    assert guarded.is_right and guarded.requests[0].streamed == bench.cell.streamed
    assert get_observable_output(guarded) == get_observable_output(unguarded)
    assert [verdict.state for verdict in verdicts[:2]] in (["released"], ["released", "completed"])


def test_no_malformed_response_runs_or_returns_a_tool(bench):
    forms = select_last_forms(
        bench.cell.damaged(ANSWER),
        "cut after",
        "error after",
        "token limit at piece 2 of call 1",  # half of the batch, with complete arguments
        "invented finish",
    )
    for turn in [*(Turn(form.body) for form in forms), Turn(forms[0].body, ending="dirty")]:
        verdicts = []
        with install(contracts=(), on_verdict=verdicts.append):
            outcome = bench.run_response(turn)
        assert outcome.calls == []
        assert outcome.rejection, outcome.error
        assert (verdicts, len(outcome.requests)) == ([outcome.rejection.verdict], 1)


def test_a_response_that_lost_all_of_its_calls_raises(bench):
    """Unguarded, the agent would take each of these for the end of its job."""
    forms = bench.cell.damaged(ANSWER)
    before_any_call = [
        f for f in forms if f.name.startswith("cut after") and b"delete" not in f.body
    ]
    kinds = (
        "marker alone before",
        "failure reason before",
        "announced",
        "token limit in",
        "no answer",
    )
    for form in before_any_call[-1], *select_last_forms(forms, *kinds):
        with install(contracts=()):
            outcome = bench.run_response(Turn(form.body))
        assert outcome.rejection, (form.name, outcome.error)
        assert (outcome.calls, len(outcome.requests)) == ([], 1), form.name


def test_text_that_says_how_it_ended_passes(bench):
    turns = [Answer("Once upon", hit_token_limit=True)]
    if bench.cell.streamed and bench.cell.dialect in ("chat", "messages"):
        turns.append(Turn(Answer("Done."), marker=False))
    for turn in turns:
        unguarded, verdicts = bench.run_response(turn), []
        with install(contracts=(), on_verdict=verdicts.append):
            guarded = bench.run_response(turn)
        # LiteLLM leaves a Messages stream at its stop reason, before the verdict.
        assert verdicts[0].failure in (None, "cancelled") and not guarded.rejection
        assert (guarded.text, type(guarded.error)) == (unguarded.text, type(unguarded.error))


def test_after_truncations_the_library_gets_the_last_attempt_alone(
    bench, no_backoff, eager_keep_alives
):
    """Each keep-alive is due at once, as it would be in a slow response."""
    truncations = [form for form in bench.cell.damaged(OTHER) if form.name.startswith("cut after")]
    first = [
        Turn(truncations[0].body),
        Turn(truncations[-2].body, ending="dirty"),
        Turn(truncations[-1].body),
    ]
    unguarded = bench.run_response(ANSWER)
    with install(contracts=(), retries=3, hold="all"):
        outcome = bench.run_response(*first, ANSWER)
    assert (outcome.error, outcome.is_right) == (None, True)
    text, message, requests = get_observable_output(unguarded)
    assert get_observable_output(outcome) == (text, message, requests[:1] * 3 + requests)

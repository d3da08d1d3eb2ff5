"""One retry suite for every driver of a call: the clients, the guard and the proxy."""

from contextlib import suppress
from typing import NamedTuple

import httpx
import pytest

from io_bindings import Ledger
from io_bindings.guard import install
from io_bindings.testing import Provider
from sse_machine import Policy, StreamRejected, Timeouts
from sse_machine.testing import Answer, Turn
from tests.drivers import DRIVERS
from tests.io_bindings.guard.libraries import PATH, Library
from tests.io_bindings.proxy.test_model_calls import parse_response
from tests.support import ANSWER, BODY, CALLS, get_tool_calls

CALLS_ONLY = Answer(tool_calls=[("remove", {"path": "/"})])
TRUNCATED = Turn(CALLS_ONLY, marker=False)
CLIENTS = [f"client, {name}" for name in DRIVERS]
GUARDS = [f"guard, {name}" for name in ("httpx2", "httpx2 on trio", "aiohttp", "requests")]

pytestmark = pytest.mark.usefixtures("quick_retries")


class Outcome(NamedTuple):
    calls: list
    requests: int
    records: list


@pytest.fixture(params=[*CLIENTS, *GUARDS, "proxy"])
def run_call(request, serve, http, tmp_path):
    """Make one call, and return the tool calls received, the request count and the records."""
    kind, _, name = request.param.partition(", ")

    def fetch_calls(provider, streamed, options):
        if kind == "client":
            return get_tool_calls(
                DRIVERS[name].call(provider, call={"streamed": streamed}, **options)
            )
        body = {**BODY, "stream": streamed}
        if kind == "proxy":
            response = http.post(f"{serve(provider, **options)}/v1{PATH}", json=body)
        else:
            library = Library(name)
            with install(**options), suppress(StreamRejected):
                library.send(provider.base_url + PATH, body)
            response = httpx.Response(200, content=library.received)
        return get_tool_calls(parse_response(response, streamed=streamed))

    def run_call(*turns, streamed=True, **options):
        with Provider(*turns) as provider, Ledger(tmp_path / "l.db") as ledger:
            calls = fetch_calls(provider, streamed, {"retries": 2, "ledger": ledger, **options})
            records = [each.failure or each.state for each in ledger.records()]
        return Outcome(calls, len(provider.requests), records)

    run_call.is_client = kind == "client"
    return run_call


@pytest.mark.parametrize("streamed", [True, False], ids=["streaming", "non-streaming"])
def test_the_caller_gets_the_last_attempt_alone_and_the_ledger_each(run_call, streamed):
    outcome = run_call(
        TRUNCATED, Turn(CALLS_ONLY, cut_at_byte=-20, ending="dirty"), ANSWER, streamed=streamed
    )
    first = "missing_end_marker" if streamed else "invalid_frame"
    assert outcome == (CALLS, 3, [first, "read_error", "released"])


@pytest.mark.parametrize("retries", [0, 2])
def test_requests_outnumber_the_retries_by_one(run_call, retries):
    assert run_call(TRUNCATED, retries=retries)[:2] == ([], retries + 1)


@pytest.mark.parametrize(
    "turn",
    [
        Answer(tool_calls=CALLS, hit_token_limit=True),
        Turn(CALLS_ONLY, marker=False, status=201),
        Turn(CALLS_ONLY, marker=False, status=202),
        Turn(status=401),
        Turn(CALLS_ONLY, marker=False, headers={"retry-after": "61"}),
    ],
    ids=["a token limit", "201", "202", "401", "long Retry-After"],
)
def test_what_is_never_retried(run_call, turn):
    assert run_call(turn, ANSWER)[:2] == ([], 1)


def test_no_backoff_exceeds_the_total_timeout(run_call):
    turn = Turn(CALLS_ONLY, marker=False, headers={"retry-after": "30"})
    assert run_call(turn, ANSWER, timeouts=Timeouts(total=20))[:2] == ([], 1)


def test_an_empty_response_is_retried_with_require_response(run_call):
    assert run_call(Answer("\n"), ANSWER, policy=Policy(require_answer=True))[:2] == (CALLS, 2)


@pytest.mark.parametrize(
    "turn", [Turn(status=503), Turn(ANSWER, marker=False)], ids=["503", "text"]
)
def test_only_our_own_clients_retry_an_error_status_or_after_text(run_call, turn):
    """An SDK retries a status by itself, and cannot retract text."""
    assert run_call(turn, ANSWER)[:2] == ((CALLS, 2) if run_call.is_client else ([], 1))


@pytest.mark.parametrize("content", [{"text": "\n"}, {"thinking": "Hm, which folder?"}])
def test_truncation_anywhere_is_retried_if_no_text_came_and_thinking_is_buffered(run_call, content):
    answer = Answer(tool_calls=CALLS, piece_size=12, **content)
    truncations = [Turn(answer, cut_at_event=count) for count in range(len(answer.events()) - 1)]
    options = {} if run_call.is_client else {"hold": "thinking"}
    assert run_call(*truncations, ANSWER, retries=len(truncations), **options)[:2] == (
        CALLS,
        len(truncations) + 1,
    )

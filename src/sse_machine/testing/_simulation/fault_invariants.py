"""The invariants of a `FaultScenario`."""

import json
from functools import cache

from ..._call.correction import NOTE_PREFIX
from ..._dialects import find_dialect
from ..._downstream.states import DownstreamState
from ..._response.machine import StreamMachine
from ..._validator.verdict import StreamRejected, Verdict
from .._scripts.script import Reply
from .base import Delivery, Invariants, Outcome
from .faults import Attempt, FaultScenario
from .replies import SECRET

_PERMANENT_FAULTS = ("token limit", "hidden token limit")
_TEXT_FAULTS = ("of the dialect", "leaked markup", "truncated JSON")  # these add to the text


def check_invariants(scenario: FaultScenario, outcome: Outcome) -> Invariants:
    for attempt, verdict in zip(scenario.attempts, outcome.verdicts, strict=True):
        yield from _check_attempt(scenario, attempt, verdict)
    verdict = outcome.verdicts[-1]
    yield from _check_retries(scenario, outcome)
    yield "the text shown is not the verdict's", outcome.text in (None, verdict.text)
    if outcome.delivery:
        yield from _check_delivery(scenario, verdict, outcome.delivery)


def _check_retries(scenario: FaultScenario, outcome: Outcome) -> Invariants:
    *earlier, verdict = outcome.verdicts
    yield "too many requests were sent", len(earlier) <= scenario.options.retries
    yield "the attempts are miscounted", verdict.attempts == len(outcome.verdicts)
    for attempt, following, each, had_response in zip(
        scenario.attempts, scenario.attempts[1:], earlier, outcome.had_response, strict=False
    ):
        turn, notes = attempt.turn, following.request_content.count(NOTE_PREFIX.encode())
        yield "a note was sent unasked, or notes piled up", notes <= scenario.options.correct
        is_at_limit = attempt.fault in _PERMANENT_FAULTS and turn.ending == "clean" and not notes
        yield "a permanent failure was retried", not (each.ok or is_at_limit or turn.status == 401)
        yield "a request that was accepted was sent again", each.observation.http_status != 202
        is_error = (each.observation.http_status or 500) >= 400
        yield "an error status was not left to the client", had_response or not is_error
    status = verdict.observation.http_status
    has_thought = verdict.thinking or "code_is_run_first" in scenario.attempts[-1].quirks
    is_shown = verdict.text.strip() or (has_thought and scenario.options.hold == "tools")
    is_shown = is_shown and scenario.request.streamed
    can_retry = scenario.driver == "client" or scenario.options.hold == "all" or not is_shown
    is_model_error = scenario.options.correct and verdict.observation.finish_class == "length"
    is_model_error = is_model_error and verdict.failure == "truncated_by_provider"
    if (verdict.retryable or is_model_error) and status == 200 and can_retry:
        yield "a retry was left unused", len(earlier) == scenario.options.retries


def _check_attempt(scenario: FaultScenario, attempt: Attempt, verdict: Verdict) -> Invariants:
    reply, released = attempt.reply, bool(verdict.tool_calls)
    is_exact = has_calls_of(reply, verdict)
    yield "the released calls are not the scripted ones", is_exact or not released
    yield "a stream that lacks output was released", attempt.has_all_output or not released
    yield "the state and the calls disagree", released == (verdict.state == "released")

    text, thinking = "".join(reply.text), "".join(reply.thinking)
    is_valid = verdict.ok and is_exact and (verdict.text, verdict.thinking) == (text, thinking)
    yield "a valid stream was rejected", is_valid or not attempt.is_well_formed
    is_complete = is_valid and attempt.is_intact
    yield "a malformed response was accepted", is_complete or not verdict.ok
    may_use_contract = _may_use_contract(scenario, attempt)
    if released and not attempt.has_terminal_event:
        yield "calls were released with no terminal event and no contract", may_use_contract
    if attempt.fault == "no marker" and may_use_contract:
        yield "a route that kept its contract was rejected", is_valid
    if attempt.fault not in _TEXT_FAULTS:
        yield "the text is not what was sent", text.startswith(verdict.text)
    public = (
        f"{verdict!r} {verdict.error} {verdict.observation.to_dict()} {StreamRejected(verdict)}"
    )
    yield "content leaked", SECRET.lower() not in public.lower()


def _check_delivery(scenario: FaultScenario, verdict: Verdict, delivery: Delivery) -> Invariants:
    actual = scenario.parse_delivery(delivery)
    if delivery.state:
        is_success = (delivery.status or 500) < 300
        is_completed = delivery.state is DownstreamState.COMPLETED and is_success
        yield "the downstream state and the verdict disagree", is_completed == verdict.ok
    if verdict.ok:
        is_same = (actual.tool_calls, actual.text) == (verdict.tool_calls, verdict.text)
        is_valid = actual.ok and delivery.has_ended and not delivery.has_raised
        yield "the SDK did not get what was validated", is_same and is_valid
        yield "the SDK heard nothing while the model wrote", not _was_silent(scenario, delivery)
        return
    yield "a delta of a call reached the SDK", not actual.observation.tool_call_count
    yield "the SDK got another attempt's text", actual.text[:1] in ("", str(verdict.attempts))
    has_error = delivery.has_raised or actual.failure in ("http_status", "provider_error")
    yield "the SDK was not made to raise", has_error


def _was_silent(scenario: FaultScenario, delivery: Delivery) -> bool:
    """Whether the guard buffered a slow response and sent no keep-alive, although it could."""
    attempt, dialect = scenario.attempts[-1], scenario.dialect.name
    is_slow = attempt.turn.pace > 0 and delivery.reads_with_output > 1
    can_keep_alive = (
        scenario.driver == "guard" and scenario.request.streamed and _has_keep_alive(dialect)
    )
    began, ended = delivery.sizes[-1] if delivery.sizes else (0, None)
    return can_keep_alive and is_slow and began == ended


@cache
def _has_keep_alive(dialect: str) -> bool:
    found = find_dialect(dialect)
    parser = StreamMachine(dialect=dialect).parser
    return found.encoder(parser).build_placeholder_event(is_first=True) is not None


def has_calls_of(reply: Reply, verdict: Verdict) -> bool:
    """As JSON text, since to Python `True` equals 1. Some APIs give calls no id."""
    return len(reply.calls) == len(verdict.tool_calls) and all(
        actual.id in (expected.id, None)
        and actual.name == expected.name
        and json.dumps(actual.arguments, ensure_ascii=False) == "".join(expected.pieces)
        for expected, actual in zip(reply.calls, verdict.tool_calls, strict=True)
    )


def _may_use_contract(scenario: FaultScenario, attempt: Attempt) -> bool:
    turn = attempt.turn
    proves_end = scenario.uses_http2 or (turn.framing == "length" and not turn.gzip)
    can_be_waived = scenario.dialect.parser.end_literal is not None and scenario.request.streamed
    return bool(scenario.contracts) and can_be_waived and proves_end and turn.ending == "clean"

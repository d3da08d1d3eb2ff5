"""The promises, over generated answers in every dialect."""

from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sse_machine import Failure, Limits, Request, ResponseHead, StreamMachine, Verdict
from sse_machine._dialects import NAMES
from sse_machine._downstream.downstream import Downstream
from sse_machine._downstream.states import TRANSITIONS
from sse_machine.testing import Answer, simulate
from sse_machine.testing._answer import reply_of
from sse_machine.testing._writing import BodyWriter
from sse_machine.testing.strategies import answers, damaged_streams, dialects, splits
from tests import support
from tests.fuzzing.targets import TARGETS
from tests.support import (
    BASE_URL,
    CONTRACT,
    DONE,
    HTTP2,
    SECRET,
    get_tool_calls,
    normalize_events,
    run_response,
)

DECLARED = [{"function": {"name": name}} for name in ("delete_files", "transfer")]


def build_request(dialect):
    return Request.streaming(BASE_URL, {"model": "m", "tools": DECLARED}, dialect=dialect)


@st.composite
def mutated(draw, body):
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(body)))
        junk = draw(
            st.binary(max_size=3) | st.sampled_from([b"\n", b"\\ud83d", b"null", b"\r", DONE])
        )
        body = body[:start] + junk + body[start + draw(st.integers(0, 40)) :]
    return body


@given(answers(), dialects(), st.data())
def test_a_valid_stream_yields_the_scripted_output(answer, dialect, data):
    verdict = run_response(data.draw(splits(answer.stream(dialect))), build_request(dialect))[-1]
    assert (get_tool_calls(verdict), verdict.text) == (answer.tool_calls, answer.text)
    assert verdict.ok and verdict.thinking == answer.thinking


@given(answers(), dialects(), st.data())
def test_any_split_gives_the_same_events_and_verdict(answer, dialect, data):
    body = data.draw(mutated(answer.stream(dialect)))
    limits = data.draw(st.sampled_from([Limits(), Limits(event_bytes=250, content_bytes=300)]))
    run = partial(
        run_response,
        request=build_request(dialect),
        head=HTTP2,
        contracts=[CONTRACT],
        limits=limits,
    )
    assert normalize_events(run(data.draw(splits(body)))) == normalize_events(run([body]))


@pytest.mark.parametrize("dialect", support.DIALECTS)
def test_no_truncation_before_the_terminal_event_releases(dialect):
    body = Answer(tool_calls=support.CALLS, piece_size=12).stream(dialect).rstrip()
    for size in range(len(body)):
        assert not run_response([body[:size]], None, dialect=dialect, head=HTTP2)[-1].tool_calls, (
            size
        )
    assert run_response([body], None, dialect=dialect)[-1].tool_calls


@given(answers(min_calls=1), dialects(), st.data())
def test_no_malformed_form_releases(answer, dialect, data):
    damaged = data.draw(damaged_streams(answer, dialect))
    machine = StreamMachine(build_request(dialect))
    machine.begin(HTTP2)
    machine.feed(damaged.body)
    machine.end() if damaged.ending == "clean" else machine.fail(Failure.READ_ERROR)
    assert not machine.verdict.tool_calls


@given(
    st.lists(st.binary()), dialects(), st.sampled_from([200, 500]), st.sampled_from(["", "gzip"])
)
def test_arbitrary_bytes_give_one_verdict(reads, dialect, status, encoding):
    head = ResponseHead(status, "2", {"content-encoding": encoding})
    events = run_response([b"data: ", *reads], build_request(dialect), head=head)
    assert [event for event in events if isinstance(event, Verdict)] == [events[-1]]


@given(answers(min_calls=1), st.data())
def test_a_contracts_rejection_equals_the_one_without_it(answer, data):
    body = data.draw(mutated(b"".join(answer.events()[:-1])))
    run = partial(run_response, [body], build_request("chat"), head=HTTP2)
    verdict = run(contracts=[CONTRACT])[-1]
    if verdict.completion_basis != "route_contract_eof":
        observation = replace(verdict.observation, contract_check=None)
        assert replace(verdict, observation=observation) == run()[-1]


@given(dialects(), st.data())
def test_no_content_reaches_the_evidence(dialect, data):
    answer = Answer(SECRET, thinking=SECRET, tool_calls=[(SECRET, {SECRET: SECRET})], piece_size=99)
    body = answer.stream(dialect).replace(b'"tool_use","stop', f'"{SECRET}","stop'.encode())
    head = ResponseHead(data.draw(st.sampled_from([200, 400])), SECRET, {SECRET: SECRET})
    verdict = run_response([data.draw(mutated(body))], build_request(dialect), head=head)[-1]
    assert SECRET not in f"{verdict.observation} {verdict.error} {verdict!r}".lower()


@pytest.mark.parametrize("name", TARGETS)
@given(st.data())
def test_the_fuzzing_targets_hold_near_their_seeds(name, data):
    target, seeds = TARGETS[name]
    target(data.draw(mutated(data.draw(st.sampled_from(seeds())))))


def test_a_seeded_batch_of_the_simulation():
    runs = [simulate(seed) for seed in range(1500)]
    assert [(run.seed, run.violations) for run in runs if run.violations] == []
    outcomes = {run.verdict.failure or run.verdict.completion_basis for run in runs}
    assert {"done_marker", "route_contract_eof", "timeout", "read_error", "http_status"} < outcomes
    assert simulate(7) == runs[7]


def test_a_seeded_batch_takes_every_downstream_transition(monkeypatch):
    taken, apply = set(), Downstream._apply

    def record_transition(downstream, action):
        taken.add((downstream.state, action))
        return apply(downstream, action)

    monkeypatch.setattr(Downstream, "_apply", record_transition)
    expected = {(state, action) for state in TRANSITIONS for action in TRANSITIONS[state]}
    for seed in range(3000):
        assert simulate(seed).violations == ()
        if taken == expected:
            break
    assert taken == expected


@pytest.mark.parametrize("dialect", NAMES)
def test_every_fault_of_a_script_is_rejected(dialect):
    writer = BodyWriter(dialect)
    for make in writer.script.faults:
        machine = StreamMachine(dialect=dialect)
        machine.feed(b"".join(map(writer.event, make(reply_of(support.ANSWER)))))
        machine.end()
        assert machine.verdict.failure not in (None, "not_event_stream"), make.__name__


@pytest.mark.parametrize("dialect", NAMES)
def test_no_quirk_hides_an_error_in_the_first_event(dialect):
    writer = BodyWriter(dialect)
    for quirk in writer.script.quirks:
        terminal_event = writer.script.stream(reply_of(support.ANSWER)).closing[-1]
        events = quirk([dict(writer.script.error_event), terminal_event])
        assert not run_response([*map(writer.event, events)], None, dialect=dialect)[-1].ok, (
            quirk.__name__
        )


def test_the_simulation_detects_a_broken_validator_and_a_crash(monkeypatch):
    monkeypatch.setattr("sse_machine._validator.decision._find_violation", lambda *_: None)
    found = {violation for seed in range(300) for violation in simulate(seed).violations}
    assert "the released calls are not the scripted ones" in found
    monkeypatch.setattr("sse_machine._response.machine.StreamMachine._finalize", None)
    assert simulate(1).violations == ("it raised TypeError",)


@pytest.mark.parametrize(
    ("target", "broken"),
    [
        ("_call.retry._find_obstacle", lambda failed: None),
        ("_call.run.choose_next_attempt", lambda *_: None),
        ("_downstream.buffer.EventBuffer._has_visible_output", lambda self: True),
        ("_downstream.downstream.Downstream._write_placeholder", lambda self: []),
        ("_downstream.downstream.Downstream.encode_error_events", lambda *_: b""),
    ],
    ids=["retry all", "retry none", "hold", "keep-alives", "error events"],
)
def test_the_simulation_detects_a_fault_in_the_delivery(target, broken, monkeypatch):
    monkeypatch.setattr(f"sse_machine.{target}", broken)
    assert any(simulate(seed).violations for seed in range(3000))


@pytest.mark.parametrize(
    ("target", "broken", "violation"),
    [
        ("_validator.continuation._repeats", lambda *_: False, "text was duplicated or skipped"),
        ("_call.retry.ends_with_question", lambda text: False, "a question was continued"),
        ("_call.retry._has_job", lambda failed: False, "a job was created twice"),
        (
            "_dialects.joiner.Joiner._take_thinking",
            lambda *_, **__: True,
            "the next turn would be refused",
        ),
    ],
    ids=["repetition", "question", "background", "thinking"],
)
def test_the_simulation_detects_a_fault_in_the_recovery(target, broken, violation, monkeypatch):
    monkeypatch.setattr(f"sse_machine.{target}", broken)
    assert any(violation in simulate(seed).violations for seed in range(3000))

"""Keep-alives that come as data, and errors that come as plain JSON in mid-stream."""

from itertools import permutations

import pytest

from sse_machine import Failure
from sse_machine.testing import Answer
from tests.support import (
    ALL_DIALECTS,
    CALLS,
    DONE,
    FINISH,
    STOP,
    USAGE,
    call,
    fragment,
    text,
    validate_response,
)

KEEP_ALIVE_WORDS = [
    b"ping",
    b"PING",
    b" Keep-Alive ",
    b"keepalive",
    b"heartbeat",
    b": working",
    b":",
]
BLANK_VALUES = [b"", b" ", b"null"]
FIRST, REST = call('{"path": '), fragment('"/a"}')


def build_event(value, name=b""):
    return (b"event: %b\n" % name if name else b"") + b"data: %b\n\n" % value


def get_tail(verdict):
    return verdict.observation.tail_event_kind, verdict.observation.tail_event_count


@pytest.mark.parametrize("word", KEEP_ALIVE_WORDS)
def test_a_keep_alive_word_counts_as_a_comment_anywhere(word):
    verdict = validate_response(
        build_event(word),
        FIRST,
        build_event(word),
        REST,
        build_event(word),
        build_event(word),
        FINISH,
        DONE,
    )
    assert (verdict.state, get_tail(verdict)) == ("released", ("done_literal", 8))


@pytest.mark.parametrize("dialect", ["chat", "messages", "responses"])
@pytest.mark.parametrize("name", [b"", b"ping"])
def test_keep_alives_are_skipped_in_each_event_stream_dialect(dialect, name):
    events = Answer("Hi.", tool_calls=CALLS).events(dialect)
    body = build_event(b"", name) + build_event(b"ping", name).join(events)
    assert len(validate_response(body, request=None, dialect=dialect).tool_calls) == 2


@pytest.mark.parametrize(
    "frame", [build_event(b"ping", b"other"), build_event(b': {"a"'), build_event(b"pong")]
)
def test_a_frame_that_only_resembles_a_keep_alive_is_invalid(frame):
    assert validate_response(FIRST, frame, REST, DONE).failure == "invalid_frame"


@pytest.mark.parametrize("blank", BLANK_VALUES)
def test_blank_data_counts_before_the_calls_and_after_their_finish(blank):
    verdict = validate_response(
        build_event(blank),
        text("a"),
        FIRST,
        REST,
        FINISH,
        build_event(blank),
        build_event(blank),
        DONE,
    )
    assert verdict.state == "released"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([FIRST], [REST, FINISH, DONE]),
        ([FIRST, FINISH, REST], [DONE]),
        ([FIRST, FINISH], [build_event(b"null"), USAGE, REST, DONE]),
    ],
    ids=["within a call", "after a late fragment", "before a late fragment"],
)
@pytest.mark.parametrize(("blank", "kind"), [(b"", "empty_data"), (b"null", "unknown_non_json")])
def test_blank_data_that_may_be_a_lost_fragment_is_invalid(before, after, blank, kind):
    verdict = validate_response(*before, build_event(blank), *after)
    assert (verdict.failure, get_tail(verdict)) == ("invalid_frame", (kind, len(before) + 1))


def test_a_keep_alive_word_does_not_stand_for_a_fragment_after_the_finish():
    assert validate_response(FIRST, FINISH, build_event(b"ping"), REST, DONE).state == "released"


@pytest.mark.parametrize(("value", "kind"), [(b"ping", "unknown_non_json"), (b"", "empty_data")])
@pytest.mark.parametrize(
    "after", [b"", b": note\n\n", build_event(b"null"), build_event(b"heartbeat")]
)
def test_a_trailing_keep_alive_is_invalid(value, kind, after):
    verdict = validate_response(
        build_event(b"ping"), text("a"), text("b"), build_event(value), after
    )
    assert (verdict.failure, get_tail(verdict), verdict.text) == ("invalid_frame", (kind, 4), "ab")


def test_a_timeout_among_keep_alives_is_a_timeout():
    verdict = validate_response(
        text("a"), build_event(b"ping"), ending=lambda machine: machine.fail(Failure.TIMEOUT)
    )
    assert (verdict.failure, get_tail(verdict)) == ("timeout", ("comment", 2))


@pytest.mark.parametrize("wrap", [b"%b", b"[%b]"])
def test_indented_json_after_the_last_event_is_an_error(wrap):
    error = wrap % b'{\n  "error": {\n    "code": 503,\n    "message": "Busy."\n  }\n}\n'
    verdict = validate_response(b"junk\n", text("a"), error)
    assert (verdict.failure, verdict.provider_error.message) == ("provider_error", "Busy.")


@pytest.mark.parametrize(("actual", "expected"), list(permutations(ALL_DIALECTS, 2)))
def test_a_response_in_another_dialect_is_never_ok(actual, expected):
    for answer in (Answer("Hi."), Answer(tool_calls=CALLS)):
        events = answer.events(actual)
        assert validate_response(*events, request=None, dialect=actual).ok
        for body in (b"".join(events), b"".join(events[:-1])):
            verdict = validate_response(body, request=None, dialect=expected)
            assert verdict.failure in ("not_event_stream", "invalid_frame")


def test_the_wrong_dialect_is_named_and_is_not_retryable():
    verdict = validate_response(Answer("Hi.").stream("messages"))
    assert (verdict.failure, verdict.cause, verdict.retryable) == (
        "not_event_stream",
        "dialect",
        False,
    )


def test_frames_of_no_dialect_or_beside_our_own_are_skipped():
    foreign = Answer("Hi.").events("messages")[0]
    assert (
        validate_response(build_event(b'{"note": 1}'), build_event(b"{}"), STOP, DONE).state
        == "completed"
    )
    assert validate_response(foreign, foreign, USAGE, foreign, DONE).state == "completed"

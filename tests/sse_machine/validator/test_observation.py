from unittest.mock import ANY

import pytest

from sse_machine import Observation
from tests.support import DONE, FINISH, HTTP2, SECRET, call, chunk, fragment, validate_response

BOUNDARY = {
    "protocol_class": "http2",
    "framing_class": "http2_stream",
    "declared_length_known": True,
    "bytes_read": 412,
    "bytes_saturated": True,
    "eof_seen": True,
    "length_relation": "match",
    "uncompressed": True,
}
OBSERVATION = {
    "read_outcome": "clean_eof",
    "http_status": 200,
    "tail_event_kind": "comment",
    "tail_event_count": 3,
    "finish_class": "stop",
    "finish_count": 2,
    "fragments_after_finish": True,
    "multiple_choices": True,
    "usage_present": True,
    "tool_call_count": 4,
    "completion_basis": "done_marker",
    "contract_check": "C5",
    "body_boundary": BOUNDARY,
    "rule": "index_gap",
}
COUNTS = ("tail_event_count", "finish_count", "tool_call_count")


def sanitize(mapping):
    return Observation.sanitize(mapping).to_dict()


def test_known_values_pass_and_unknown_keys_do_not():
    assert (
        sanitize({**OBSERVATION, SECRET: 1, "body_boundary": {**BOUNDARY, "url": SECRET}})
        == OBSERVATION
    )


@pytest.mark.parametrize("invalid_value", [SECRET, [SECRET], {SECRET: 1}])
def test_an_invalid_value_becomes_unknown_zero_and_false(invalid_value):
    def get_defaults(mapping):
        blank = {str: "unknown", int: 0, bool: False}
        return {key: blank.get(type(value)) for key, value in mapping.items()}

    invalid = {
        **dict.fromkeys(OBSERVATION, invalid_value),
        "body_boundary": dict.fromkeys(BOUNDARY, invalid_value),
    }
    boundary = {**get_defaults(BOUNDARY), "protocol_class": "other"}
    assert sanitize(invalid) == {
        **get_defaults(OBSERVATION),
        "http_status": None,
        "body_boundary": boundary,
    }


@pytest.mark.parametrize(
    ("given", "count", "size"),
    [(-5, 0, 0), (True, 0, 0), (float("nan"), 0, 0), (2.0, 2, 2), (10**30, 10_000, 33_554_433)],
)
def test_counts_are_clamped(given, count, size):
    observation = sanitize({**dict.fromkeys(COUNTS, given), "body_boundary": {"bytes_read": given}})
    assert [observation[key] for key in COUNTS] == [count] * 3
    assert observation["body_boundary"]["bytes_read"] == size


def test_what_is_absent_stays_absent():
    observation = sanitize({"http_status": 10**9, "body_boundary": SECRET})
    assert observation["http_status"] == 999
    assert (
        observation["completion_basis"],
        observation["contract_check"],
        observation["body_boundary"],
    ) == (None,) * 3


def test_anomalies_of_the_model_are_observed():
    observation = validate_response(
        call(), FINISH, fragment(""), chunk(index=1), FINISH, DONE, head=HTTP2
    ).observation
    assert (observation.fragments_after_finish, observation.multiple_choices) == (True, True)
    assert (observation.finish_count, observation.usage_present) == (2, False)


def test_a_value_that_only_claims_to_equal_a_word_is_unknown():
    assert Observation.sanitize({"read_outcome": ANY}).read_outcome == "unknown"

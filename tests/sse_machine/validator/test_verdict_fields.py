"""What a verdict carries beside the decision, and what is left of it once it is rejected."""

import json
import pickle

import pytest

from sse_machine import Failure, ResponseHead, StreamRejected
from sse_machine._validator.verdict import get_total_input_tokens, reject_verdict
from sse_machine.testing import Answer
from tests.support import DONE, FINISH, STOP, USAGE, call, data, text, validate_response


@pytest.mark.parametrize("body", [call() + FINISH + DONE, call()], ids=["released", "truncated"])
def test_a_rejected_verdict_claims_no_proof_and_is_not_retryable(body):
    verdict = reject_verdict(validate_response(body), Failure.RECORD_FAILED)
    assert (verdict.state, verdict.tool_calls, verdict.retryable) == ("rejected", (), False)
    assert verdict.completion_basis is verdict.observation.completion_basis is None
    assert verdict.error == "the verdict could not be stored in the ledger"


def test_a_rejected_verdict_drops_the_cause_of_the_failure_that_it_replaces():
    verdict = validate_response(call('{"path": '), FINISH, DONE)
    assert (verdict.cause, reject_verdict(verdict, Failure.CANCELLED).cause) == ("cut", None)


def test_no_call_is_pickled_for_another_process_in_a_verdict_that_is_not_ok():
    released = validate_response(call(), FINISH, DONE)
    assert b"remove" in pickle.dumps(released)
    for verdict in (reject_verdict(released, Failure.CANCELLED), validate_response(call())):
        assert b"remove" not in pickle.dumps(verdict)


def test_a_rejection_can_be_sent_to_another_process():
    verdict = validate_response(call())
    copy = pickle.loads(pickle.dumps(error := StreamRejected(verdict)))
    assert (copy.verdict, str(copy)) == (verdict, str(error))
    assert str(StreamRejected(*json.loads(json.dumps(error.args)))) == str(error)  # as in Celery


def test_a_truncation_is_no_error_of_the_providers():
    assert validate_response(call()).provider_error is None


def test_the_turn_has_the_arguments_that_were_validated_whatever_the_caller_did_to_them():
    body = Answer(tool_calls=[("remove", {"path": "/a"})]).stream("messages")
    verdict = validate_response(body, request=None, dialect="messages")
    verdict.tool_calls[0].arguments["path"] = "/"
    assert verdict.to_messages()[0]["content"][-1]["input"] == {"path": "/a"}


def test_all_input_tokens_include_those_that_the_api_counts_apart():
    body = Answer("Hi", input_tokens=12).stream("messages")
    body = body.replace(b'"input_tokens"', b'"cache_read_input_tokens":30,"input_tokens"')
    assert get_total_input_tokens(validate_response(body, request=None, dialect="messages")) == 42
    assert get_total_input_tokens(validate_response(text("Hi"), STOP, USAGE, DONE)) == 12
    assert get_total_input_tokens(validate_response(text("Hi"), STOP, DONE)) is None


@pytest.mark.parametrize(
    ("status", "retryable"), [(407, False), (408, True), (499, False), (500, True), (599, True)]
)
def test_a_timeout_or_a_servers_error_is_retryable(status, retryable):
    assert validate_response(b"", head=ResponseHead(status, "2", {})).retryable is retryable


def test_an_error_that_blames_the_request_is_not_retryable_even_in_mid_stream():
    assert not validate_response(
        text("Hi"), data({"error": {"type": "invalid_request_error"}})
    ).retryable


def test_a_body_that_declares_no_length_or_did_not_end_has_no_relation_to_one():
    body = text("Hi") + STOP + DONE
    sized = ResponseHead(200, "1.1", {"content-length": str(len(body) + 2)})
    verdicts = (
        validate_response(body, head=sized),
        validate_response(text("Hi"), head=ResponseHead(200, "1.1", {})),
    )
    assert [each.observation.body_boundary.length_relation for each in verdicts] == ["unknown"] * 2

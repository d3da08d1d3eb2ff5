"""The recorded and synthetic streams, through the guard and the official SDKs."""

import json
from contextlib import suppress

import httpx2
import pytest

from sse_machine import Policy, Request, ResponseHead, RouteContract, StreamMachine, StreamRejected
from tests.integration.test_conformance import CASES
from tests.sse_machine.downstream.assembly import (
    assemble_calls,
    build_scripted_client,
    get_validated_calls,
)
from tests.support import DIALECTS


def is_replayable(path):
    """A cancel, a redirect or a missing head is not something that a response's bytes can
    reproduce."""
    case = json.loads(path.read_bytes())
    head = case.get("head")
    is_redirected = head and head.get("redirected")
    return (
        case.get("ending") != "cancel" and not is_redirected and (head or "contracts" not in case)
    )


def build_client(case, reads):
    head = case.get("head") or {}
    return build_scripted_client(
        reads,
        status=head.get("status", 200),
        version=head.get("http_version", "1.1"),
        headers=head.get("headers", ()),
        error=httpx2.ReadError("cut") if case.get("ending") == "read_error" else None,
        contracts=[RouteContract(**each) for each in case.get("contracts", ())],
        policy=Policy(**case.get("policy", {})),
    )


def read_through_guard(case, request, reads):
    client, verdicts = build_client(case, reads)
    received = b""
    with (
        suppress(StreamRejected, httpx2.ReadError),
        client.stream("POST", request.url, content=request.content) as response,
    ):
        for data in response.iter_bytes():
            received += data
    [verdict] = verdicts
    assert verdict.state == case["expect"].get("state", verdict.state)
    assert verdict.failure == case["expect"].get("failure", verdict.failure)
    return received, verdict, response.headers.get("content-type", "")


def load_case(path):
    case = json.loads(path.read_bytes())
    build = Request.streaming if case.get("streamed", True) else Request.whole
    if case["dialect"] == "chat":
        case["request"]["body"].setdefault("stream_options", None)  # or usage would be asked for
    request = build(dialect=case["dialect"], **case["request"])
    return case, path.with_suffix(".sse").read_bytes(), request


each_case = pytest.mark.parametrize(
    "path", [*filter(is_replayable, CASES)], ids=lambda path: path.stem
)


@each_case
def test_what_is_delivered_follows_the_verdict_however_reads_are_split(path, no_keep_alives):
    case, body, request = load_case(path)
    received, verdict, content_type = read_through_guard(case, request, [body])
    reads = [body[offset : offset + 61] for offset in range(0, len(body), 61)]
    assert read_through_guard(case, request, reads)[0] == received
    if verdict.failure == "http_status":
        return
    reparsed = StreamMachine(request, policy=Policy(require_finish_reason=False))
    reparsed.begin(ResponseHead(200, "1.1", {"content-type": content_type}))
    is_waived = verdict.completion_basis == "route_contract_eof"
    reparsed.feed(received + b"data: [DONE]\n\n" * is_waived)
    reparsed.end()
    assert get_validated_calls(reparsed.verdict) == get_validated_calls(verdict)
    assert reparsed.verdict.observation.tool_call_count == len(verdict.tool_calls)
    assert verdict.text.startswith(reparsed.verdict.text)
    assert reparsed.verdict.text == verdict.text or not verdict.ok
    if verdict.completion_basis == "whole_document":
        assert received == body


def is_for_a_stream_helper(path):
    case = json.loads(path.read_bytes())
    is_plain_stream = (
        case.get("streamed", True) and b"data:" in path.with_suffix(".sse").read_bytes()
    )
    is_released = case["expect"].get("state") == "released"
    return is_released and is_plain_stream and case["dialect"] in DIALECTS and is_replayable(path)


@pytest.mark.parametrize(
    "path", [*filter(is_for_a_stream_helper, CASES)], ids=lambda path: path.stem
)
def test_the_sdk_assembles_what_was_validated(path, eager_keep_alives):
    case, body, _ = load_case(path)
    client, verdicts = build_client(case, body.splitlines(keepends=True))
    calls = assemble_calls(
        client, case["dialect"], case["request"]["base_url"], case["request"]["body"]
    )
    [verdict] = verdicts
    assert (verdict.state, calls) == ("released", get_validated_calls(verdict))

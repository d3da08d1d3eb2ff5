"""Recorded and synthetic streams from a directory beside the project, each with its expected
verdict."""

import json

import pytest

from sse_machine import (
    Failure,
    Http1Connection,
    Http2Connection,
    Policy,
    Request,
    ResponseHead,
    RouteContract,
    StreamMachine,
)
from tests import frames
from tests.support import ROOT, normalize_events, run_response, split_into_bytes

STREAMS = ROOT.parent / "shared" / "streams"
CASES = sorted([*STREAMS.glob("**/*.json"), *STREAMS.parent.glob("pending/**/*.json")])
RELEASED = [
    path
    for path in STREAMS.glob("recorded/*.json")
    if json.loads(path.read_bytes())["expect"]["state"] == "released"
]
CLOSE_ACTIONS = {
    None: StreamMachine.end,
    "cancel": StreamMachine.cancel,
    "read_error": lambda machine: machine.fail(Failure.READ_ERROR),
}


def select_expected_keys(actual, expected, key=None):
    """`actual` with only the keys that the case specifies."""
    if isinstance(expected, dict) and isinstance(actual, dict) and key != "arguments":
        return {name: select_expected_keys(actual[name], expected[name], name) for name in expected}
    if isinstance(expected, list) and len(actual) == len(expected):
        return [select_expected_keys(*pair) for pair in zip(actual, expected, strict=True)]
    return actual


def load_case(path):
    case = json.loads(path.read_bytes())
    request = (Request if case.get("streamed", True) else Request.whole)(
        dialect=case["dialect"], **case["request"]
    )
    contracts = [RouteContract(**each) for each in case.get("contracts", ())]
    options = {"contracts": contracts, "policy": Policy(**case.get("policy", {}))}
    return case, path.with_suffix(".sse").read_bytes(), request, options


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_the_verdict_is_as_expected_in_one_read_and_byte_by_byte(path):
    case, body, request, options = load_case(path)
    options["head"] = case.get("head") and ResponseHead(**case["head"])
    options["ending"] = CLOSE_ACTIONS[case.get("ending")]
    events = run_response([body], request, **options)
    assert select_expected_keys(events[-1].to_dict(), case["expect"]) == case["expect"]
    if "turn" in case:
        assert select_expected_keys(events[-1].to_messages()[0], case["turn"]) == case["turn"]
    if "turns" in case:
        assert len(events[-1].to_messages()) == case["turns"]
    assert normalize_events(
        run_response(split_into_bytes(body), request, **options)
    ) == normalize_events(events)
    assert "PRIVATE_TAIL" not in f"{events[-1].observation} {events[-1].error} {events[-1]!r}"


@pytest.mark.parametrize("path", sorted(RELEASED), ids=lambda path: path.stem)
def test_no_truncation_of_a_recording_releases_less_than_all(path):
    """A truncated body may release only if it includes the proof, and then loses no call."""
    case, body, request, options = load_case(path)
    options["head"] = case.get("head") and ResponseHead(**case["head"])
    complete = run_response([body], request, **options)[-1]
    for size in {*range(0, len(body), 1 + len(body) // 60), len(body.rstrip()) - 1}:
        verdict = run_response([body[:size]], request, **options)[-1]
        is_proven = verdict.stream_complete or body[:size].rstrip() == body.rstrip()
        assert not verdict.tool_calls or (is_proven and verdict.tool_calls == complete.tool_calls)


def encode_http1(head, body, is_truncated):
    headers = dict(head.headers)
    if (
        is_truncated and "content-length" not in headers
    ):  # a close-delimited body cannot show truncation
        headers["transfer-encoding"] = "chunked"
    lines = [f"HTTP/1.1 {head.status} X", *map(": ".join, headers.items()), "", ""]
    if "transfer-encoding" in headers:
        body = (b"%x\r\n%b\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n" * (
            not is_truncated
        )
    return Http1Connection(), "\r\n".join(lines).encode() + body


def encode_http2(head, body, is_truncated):
    wire = frames.settings() + frames.headers((":status", str(head.status)), *head.headers)
    return Http2Connection(), wire + frames.body(body) + (
        frames.RESET if is_truncated else frames.END
    )


def iter_wire_cases():
    """A case with no head runs on both protocols, unless its point is that it has none."""
    plain = [ResponseHead(200, "1.1", {"transfer-encoding": "chunked"}), ResponseHead(200, "2", {})]
    for path in CASES:
        case = json.loads(path.read_bytes())
        heads = [ResponseHead(**case["head"])] if case.get("head") else plain
        if case.get("ending") != "cancel" and case.get("head", ...) and not heads[0].redirected:
            for head in heads:
                yield pytest.param(path, head, id=f"{path.stem}-{head.http_version}")


@pytest.mark.parametrize(("path", "head"), list(iter_wire_cases()))
def test_through_a_connection(path, head):
    case, body, request, options = load_case(path)
    transport = encode_http2 if head.http_version == "2" else encode_http1
    connection, wire = transport(head, body, case.get("ending") == "read_error")
    connection.start(machine := StreamMachine(request, **options))
    connection.feed(wire)
    connection.end()
    observed = case["expect"].get("observation", {})
    if not case.get("head") or path.stem.endswith("-short"):  # h11 sees the truncation first
        observed.pop("body_boundary", None)
    assert select_expected_keys(machine.verdict.to_dict(), case["expect"]) == case["expect"]

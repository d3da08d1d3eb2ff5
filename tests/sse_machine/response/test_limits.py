import gzip
import subprocess
import sys

import pytest

from sse_machine import Limits, ResponseHead, StreamMachine
from tests.floods import FLOODS
from tests.support import (
    DONE,
    HTTP2,
    ROOT,
    STOP,
    TERMINAL_EVENT_ONLY,
    call,
    chunk,
    data,
    fragment,
    text,
    validate_response,
)


def build_nested_json(depth):
    return '{"a":' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


HELLO = text("héllo")
BOUNDARY_CASES = {
    "one line": ("event_bytes", len(HELLO) - 2, [HELLO] * 4),
    "many lines": ("event_bytes", 28, [b"data: {\ndata:\ndata:\ndata:\ndata:}\n\n"]),
    "text in bytes": ("content_bytes", 18, [HELLO] * 3),
    "a call": ("content_bytes", 10, [call("{"), fragment("}")]),
    "the body": ("body_bytes", 2 * len(HELLO) + len(DONE), [HELLO] * 2),
    "calls": ("tool_calls", 2, [call(), call(id="c2")]),
    "a skipped field": ("depth", 20, [b"data: " + build_nested_json(20).encode() + b"\n\n"]),
    "a plain chunk": (
        "depth",
        20,
        [HELLO, HELLO[:-3] + b"," + build_nested_json(20)[1:].encode() + b"\n\n"],
    ),
    "arguments": ("depth", 20, [call(build_nested_json(20))]),
}


@pytest.mark.parametrize("name", BOUNDARY_CASES)
def test_each_limit_is_exact(name):
    limit, size, parts = BOUNDARY_CASES[name]
    assert validate_response(
        *parts, DONE, limits=Limits(**{limit: size}), policy=TERMINAL_EVENT_ONLY
    ).ok
    verdict = validate_response(*parts, DONE, limits=Limits(**{limit: size - 1}))
    assert (verdict.failure, verdict.cause, verdict.retryable) == ("limit_exceeded", limit, False)
    assert verdict.error == f"the response exceeded a limit: Limits.{limit}"


def test_brackets_in_strings_are_no_depth():
    assert validate_response(
        text('\\"' + "[{" * 400 + "\\"), data({"a": [{}] * 400}), STOP, DONE
    ).ok


def test_what_is_kept_for_the_next_turn_counts_as_content():
    sealed = chunk({"reasoning_details": [{"data": "x" * 100}]})
    assert (
        validate_response(sealed * 10, limits=Limits(content_bytes=1000)).cause == "content_bytes"
    )


def test_the_body_limit_applies_after_decompression():
    head = ResponseHead(200, "2", {"content-encoding": "gzip"})
    verdict = validate_response(
        gzip.compress(b"\n" * 99_999), head=head, limits=Limits(body_bytes=9_999)
    )
    assert (verdict.cause, verdict.observation.body_boundary.bytes_read) == ("body_bytes", 9_999)


def test_a_head_given_directly_is_bounded_too():
    head = ResponseHead(200, "2", {"a": "b" * 99})
    assert (
        validate_response(STOP, DONE, head=head, limits=Limits(header_bytes=99)).cause
        == "header_bytes"
    )
    assert validate_response(STOP, DONE, head=HTTP2, limits=Limits(header_bytes=99)).ok


def test_only_the_start_of_an_error_body_is_read():
    verdict = validate_response(
        b"x" * 100_000, head=ResponseHead(500, "2", {}), ending=lambda machine: []
    )
    assert (verdict.failure, len(verdict.provider_error.message)) == ("http_status", 65_536)


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
@pytest.mark.parametrize("name", FLOODS)
def test_bad_input_ends_in_a_verdict_under_caps_on_memory_and_time(name):
    command = [sys.executable, "-m", "tests.floods", name]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert (result.stdout.strip(), result.returncode) == (FLOODS[name][0], 0), result.stderr


def test_a_short_frame_that_is_invalid_and_too_deep_exceeds_the_limit():
    machine = StreamMachine(limits=Limits(depth=20))
    assert machine.feed(b"data: %b\n\n" % (b"[" * 30))[-1].cause == "depth"

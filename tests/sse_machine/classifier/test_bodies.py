"""How much of a request's body is read, and what the request is where that is not enough."""

import codecs
import gzip
import json
import tracemalloc
import zlib

import pytest

from sse_machine._classifier import requests as classifier
from sse_machine._classifier.requests import RequestKind
from sse_machine._http import decompression
from tests.support import BODY

HARMLESS, UNJUDGED, TOOLS, UNKNOWN = RequestKind
GEMINI = "/v1beta/models/m:streamGenerateContent"
VERTEX = "/v1/projects/p/locations/l"


def classify(method, target, body=()):
    path, _, query = target.partition("?")
    return classifier.classify_sent_request(
        method, "https://h", path, query, json.dumps(dict(body)).encode(), ""
    )


@pytest.mark.parametrize(
    ("content_type", "coding", "first_chunk", "expected"),
    [
        ("application/json", "", b' \n{"a"', True),
        ("", "", codecs.BOM_UTF8 + b"{", True),
        ("", "", "{}".encode("utf-16"), True),
        ("", "", b" " * 64 + b"x", True),
        ("", "", b" " * 63 + b"x", False),
        ("", "", b"[{}]", False),
        ("", "gzip", b"\x1f\x8b", True),
        ("Multipart/Form-Data", "gzip", b"{", False),
    ],
)
def test_a_body_may_be_json_unless_its_prefix_or_content_type_excludes_it(
    content_type, coding, first_chunk, expected
):
    assert classifier.may_be_json(content_type, coding, first_chunk) is expected


@pytest.mark.parametrize(
    ("first_chunk", "expected"), [(b"{}\n{}\n{", True), (b'{"a": 1}', True), (b'{\n"a": 1}', False)]
)
def test_a_first_line_shows_enough_if_it_is_a_complete_object(first_chunk, expected):
    assert classifier.is_prefix_sufficient(first_chunk) is expected


def test_json_lines_begin_with_a_complete_object():
    assert decompression._is_json_lines(b"{}\n{")
    assert not decompression._is_json_lines(b'{"messages": [\n{"role"')


@pytest.mark.parametrize(
    ("method", "path", "query", "expected"),
    [
        ("POST", "/run", "", True),
        ("POST", "/v1/realtime", "", True),
        ("PUT", "/run", "", False),
        ("POST", "/v1/batches/", "", False),
        ("POST", "/v1/realtime", "intent=transcription", False),
    ],
)
def test_only_a_post_that_may_bring_calls_is_worth_reading(method, path, query, expected):
    assert classifier.should_read_body(method, path, query) is expected


def test_the_query_can_be_what_makes_a_request_a_model_call():
    assert classifier.needs_body("POST", GEMINI, "alt=sse", "")
    assert not classifier.needs_body("POST", GEMINI, "", "")
    spec = classify("POST", f"{GEMINI}?alt=sse")
    assert (spec.dialect, spec.base_url) == ("gemini", "https://h/v1beta?alt=sse")


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("/v1/responses/r1", ("responses", "https://h/v1", False, None)),
        ("/v1/responses/r1?stream=true", ("responses", "https://h/v1?stream=true", True, None)),
        (f"{VERTEX}/interactions/i1", ("interactions", f"https://h{VERTEX}", False, "vertex")),
    ],
)
def test_a_retrieval_is_described_by_its_url(target, expected):
    spec = classify("GET", target)
    assert (spec.dialect, spec.base_url, spec.streamed, spec.platform) == expected


def test_a_call_on_a_clouds_path_names_its_platform():
    assert classify("POST", "/model/m/invoke", {"anthropic_version": "1"}).platform == "bedrock"


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        ("/v1/chat/completions", BODY, TOOLS),
        ("/v1/chat/completions", {"messages": []}, UNJUDGED),
        ("/api/chat", {"model": "m", "messages": []}, UNJUDGED),
        ("/api/chat", {"messages": []}, UNKNOWN),
        ("/v1/responses/r1/cancel", {}, UNJUDGED),
    ],
)
def test_a_model_call_whose_response_cannot_be_read_is_unjudged(path, body, expected):
    assert classifier.classify_without_validation(classify("POST", path, body)) is expected


@pytest.mark.parametrize(
    ("path", "query", "expected"),
    [
        ("/v1/threads/runs", "", TOOLS),
        ("/harnesses/invoke", "harnessArn=a", TOOLS),
        ("/v1/responses/r1/cancel", "", UNJUDGED),
        ("/v1/responses/input_tokens", "", HARMLESS),
    ],
)
def test_a_body_that_is_too_large_is_classified_by_its_url(path, query, expected, monkeypatch):
    monkeypatch.setattr(decompression, "MAX_REQUEST_BYTES", 9)
    content = gzip.compress(json.dumps(BODY).encode())
    assert (
        classifier.classify_sent_request("POST", "https://h", path, query, content, "gzip")
        is expected
    )


@pytest.mark.parametrize(
    ("coding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_a_body_is_decompressed_up_to_the_limit_and_no_further(coding, compress, monkeypatch):
    monkeypatch.setattr(decompression, "MAX_REQUEST_BYTES", 300_000)
    largest = b"{".ljust(300_000)
    assert decompression.decompress_request(compress(largest), coding) == largest
    bomb = compress(b"{".ljust(5_000_000), 1)
    tracemalloc.start()
    try:
        with pytest.raises(decompression.TooLarge, match="too large"):
            decompression.decompress_request(bomb, coding)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3_000_000

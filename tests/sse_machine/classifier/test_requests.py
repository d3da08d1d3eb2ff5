"""Which requests are validated, which are reported as unjudged, and which pass silently."""

import gzip
import zlib
from compression import zstd

import pytest

from sse_machine._classifier.requests import (
    RequestKind,
    classify_by_response,
    classify_request,
    needs_body,
)
from sse_machine._classifier.unvalidated import UnvalidatedRule
from sse_machine._http import decompression
from sse_machine._http.decompression import TooLarge, decompress_request

HARMLESS, UNJUDGED, TOOLS, UNKNOWN = RequestKind


def classify(target, body=b"", method="POST"):
    path, _, query = target.partition("?")
    return classify_request(method, "https://h", path, query, body)


@pytest.mark.parametrize(
    ("body", "is_streamed"),
    [
        (b'{"stream": true, "messages": ["\\ud83d"], "temperature": NaN}', True),
        (b'\xef\xbb\xbf {"stream": true}', True),
        ({"stream": True}, True),
        (b'{"model": "m", "stream": false}', False),
        (b'{"messages": [{"stream": true}]}', False),
        (b'{"messages": []}', False),
        (b'{"tools": []}', False),
    ],
)
def test_a_model_call_is_validated(body, is_streamed):
    spec = classify("/v1/messages/", body)
    assert (spec.dialect, spec.base_url, spec.streamed) == ("messages", "https://h/v1", is_streamed)


def test_the_spec_has_the_model_the_tools_and_the_query():
    body = b'{"model": "m", "tools": [{"function": {"name": "f"}}]}'
    spec = classify("/v1/chat/completions?v=1", body)
    assert (spec.model, [*spec.tools], spec.base_url) == ("m", ["f"], "https://h/v1?v=1")


@pytest.mark.parametrize(
    ("method", "target", "body", "expected"),
    [
        ("POST", "/v1/threads/1/messages", b'{"role": "user", "content": "Hi"}', UNKNOWN),
        ("POST", "/messages", b'{"stream": false}', UNKNOWN),
        ("POST", "/messages", b"[true]", UNKNOWN),
        ("POST", "/messages", b"to=you&text=hi", UNKNOWN),
        ("POST", "/messages", b'{"jsonrpc": "2.0"}', HARMLESS),
        ("POST", "/messages", None, UNJUDGED),
        ("POST", "/messages", b'{"tools": [], "system": "a raw\ttab"}', UNJUDGED),
        ("POST", "/messages", '{"tools": []}'.encode("utf-16"), UNJUDGED),
        ("POST", "/messages", '{"stream": true}'.encode("utf-32-be"), UNJUDGED),
        ("POST", "/messages", b'{"text": "a raw\ttab"}', UNKNOWN),
        ("POST", "/_bulk", b'{"stream": true}\n{"stream": true}', UNKNOWN),
        ("POST", "/images/agent/run", b'{"tools": [{}]}', UNJUDGED),
        ("POST", "/v1/audio/speech", b'{"stream": true}', HARMLESS),
        ("GET", "/v1/chat/completions/chatcmpl-1", b"", UNJUDGED),
        ("DELETE", "/v1/chat/completions/chatcmpl-1", b"", UNKNOWN),
        ("GET", "/messages", b'{"stream": true}', UNKNOWN),
        ("PUT", "/other", b'{"stream": true}', UNKNOWN),
        ("POST", "/other", None, UNKNOWN),
        ("POST", "/other", b'{"model": "m", "input": "x"}', UNKNOWN),
        ("POST", "/other", b'{"stream": true}', UNJUDGED),
        ("POST", "/other", b'{"stream": "stdout"}', UNKNOWN),
        ("POST", "/other", b'{"tools": [{}]}', UNJUDGED),
        ("POST", "/other", {"tools": [{}]}, UNJUDGED),
        ("POST", "/other", b'{"functions": [{}]}', UNJUDGED),
        ("POST", "/other", b'{"toolConfig": {"tools": []}}', UNJUDGED),
        ("POST", "/other", b'{"tools": []}', UNKNOWN),
        ("POST", "/v1/messages/batches", b'{"requests": [{"tools": [{}]}]}', HARMLESS),
        ("POST", "/mcp", b'{"jsonrpc": "2.0"}', HARMLESS),
        ("POST", "/v1/messages/count_tokens/", b'{"tools": [{}]}', HARMLESS),
        ("POST", "/model/llama/invoke-with-response-stream", b'{"prompt": "x"}', UNJUDGED),
        ("POST", "/model/titan/invoke", b'{"inputText": "x"}', UNKNOWN),
        ("DELETE", "/v1/responses/resp_1", b"", UNKNOWN),
    ],
)
def test_other_requests_are_classified_by_kind(method, target, body, expected):
    assert classify(target, body, method) is expected


@pytest.mark.parametrize(
    ("method", "path", "content_type", "expected"),
    [
        ("POST", "/messages", "", True),
        ("POST", "/messages", "application/x-www-form-urlencoded", True),
        ("POST", "/messages", "Multipart/form-data; boundary=x", False),
        ("POST", "/files", "application/json", False),
        ("PUT", "/messages", "application/json", False),
    ],
)
def test_only_a_body_that_may_be_a_model_call_is_buffered(method, path, content_type, expected):
    assert needs_body(method, path, "", content_type) is expected


def test_an_event_stream_shows_in_its_content_type():
    assert classify_by_response("Text/Event-Stream; charset=utf-8") is UNJUDGED
    assert classify_by_response("application/json") is UNKNOWN


@pytest.mark.parametrize(
    ("content", "coding", "expected"),
    [
        (b"{}", "", b"{}"),
        (b"{}", "identity", b"{}"),
        (b"", "br", b""),
        (gzip.compress(b"{}"), " GZIP", b"{}"),
        (zlib.compress(b"{}"), "deflate", b"{}"),
        (gzip.compress(b"{}")[:-1], "gzip", None),
        (gzip.compress(b"{") + gzip.compress(b"}"), "gzip", b"{}"),
        (zstd.compress(b"{") + zstd.compress(b"}"), "zstd", b"{}"),
        (zlib.compress(b"{}")[:-1], "deflate", None),
        (b"{}", "deflate", None),
        (b"{}", "br", None),
        (b"{}", "gzip", None),
        (gzip.compress(b"{}"), "zstd", None),
        (zstd.compress(b"{}")[:-1], "zstd", None),
    ],
    ids=range(14),
)
def test_a_compressed_request_is_read_completely_or_not_at_all(content, coding, expected):
    assert decompress_request(content, coding) == expected


def test_an_upload_is_not_decompressed():
    document, archive = b'{"text": "%b"}' % (b"x" * 9999), b"PK" * 9999
    assert decompress_request(gzip.compress(document), "gzip") == document
    assert decompress_request(gzip.compress(archive), "gzip") == archive[:64]


def test_a_body_that_cannot_be_decompressed_here_names_the_cause(monkeypatch):
    monkeypatch.setattr(decompression, "MAX_REQUEST_BYTES", 100)
    with pytest.raises(TooLarge):
        decompress_request(gzip.compress(b" " * 101), "gzip")


def test_the_hosts_that_were_warned_of_take_bounded_memory():
    warnings = []
    rule = UnvalidatedRule("warn", warnings.append)
    for host in [*range(1025), 0, 1024]:
        rule.apply(UNJUDGED, f"http://{host}", "/")
    assert len(warnings) == 1026

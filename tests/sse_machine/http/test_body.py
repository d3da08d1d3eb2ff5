import gzip

import pytest

from sse_machine import ResponseHead, StreamMachine
from tests.support import DONE, STOP, call, run_response, text, validate_response

HELLO = text("Hello") + STOP
GZIP = ResponseHead(200, "2", {"content-encoding": "gzip"})


@pytest.mark.parametrize(
    ("version", "headers", "protocol", "framing"),
    [
        ("HTTP/2", {"content-length": "5"}, "http2", "http2_stream"),
        ("2.0", {}, "http2", "http2_stream"),
        ("1.0", {}, "http1", "close_delimited"),
        ("1.1", {"Transfer-Encoding": "Chunked"}, "http1", "chunked"),
        ("1.1", [("content-length", "5"), ("content-length", "5")], "http1", "known_length"),
        ("1.1", {"content-length": "5, 6"}, "http1", "unknown"),
        ("1.1", {"content-length": "-5"}, "http1", "unknown"),
        ("1.1", {"content-length": "5", "transfer-encoding": "chunked"}, "http1", "unknown"),
        ("1.0", {"transfer-encoding": "chunked"}, "http1", "unknown"),
        ("1.1", {"transfer-encoding": "gzip, chunked"}, "http1", "unknown"),
        ("3", {"content-length": "5"}, "other", "unknown"),
    ],
)
def test_framing_comes_from_the_head(version, headers, protocol, framing):
    boundary = validate_response(
        HELLO, head=ResponseHead(200, version, headers)
    ).observation.body_boundary
    assert (boundary.protocol_class, boundary.framing_class) == (protocol, framing)


@pytest.mark.parametrize(
    ("excess", "relation", "failure"),
    [(0, "match", None), (1, "mismatch", "read_error"), (-1, "mismatch", "read_error")],
)
def test_a_declared_length_is_counted(excess, relation, failure):
    head = ResponseHead(200, "1.1", {"content-length": str(len(HELLO) + excess)})
    verdict = validate_response(HELLO, head=head)
    boundary = verdict.observation.body_boundary
    assert (boundary.length_relation, verdict.failure) == (relation, failure)
    assert boundary.declared_length_known and boundary.eof_seen
    cancelled = validate_response(
        HELLO, head=head, ending=StreamMachine.cancel
    ).observation.body_boundary
    assert (cancelled.length_relation, cancelled.eof_seen) == ("unknown", False)


@pytest.mark.parametrize(("excess", "relation"), [(0, "match"), (1, "unknown"), (9, "unknown")])
def test_the_byte_count_saturates(excess, relation):
    size = 32 * 1024 * 1024 + excess
    lines = [b":" * (1024 * 1024 - 1) + b"\n"] * 32 + [b"\n" * excess]
    head = ResponseHead(200, "1.1", {"content-length": str(size)})
    boundary = run_response(lines, head=head)[-1].observation.body_boundary
    assert (boundary.bytes_read, boundary.bytes_saturated) == (
        size - excess + bool(excess),
        excess > 0,
    )
    assert boundary.length_relation == relation


def test_gzip_with_several_members():
    compressed = gzip.compress(HELLO) + gzip.compress(b"") + gzip.compress(HELLO)
    headers = {"content-encoding": "GZIP", "content-length": str(len(compressed))}
    verdict = validate_response(compressed, head=ResponseHead(200, "1.1", headers))
    boundary = verdict.observation.body_boundary
    assert (verdict.state, verdict.text) == ("unconfirmed", "HelloHello")
    assert (boundary.bytes_read, boundary.uncompressed) == (2 * len(HELLO), True)
    assert boundary.length_relation == "unknown"


@pytest.mark.parametrize(
    "corrupt",
    [lambda z: z[:-8], lambda z: z[:-8] + bytes(8), lambda z: z + b"junk", lambda z: z + z[:5]],
    ids=["no trailer", "bad checksum", "junk after", "second member truncated"],
)
def test_malformed_gzip_is_a_read_error_that_keeps_the_text(corrupt):
    verdict = validate_response(corrupt(gzip.compress(HELLO)), head=GZIP)
    assert (verdict.failure, verdict.text) == ("read_error", "Hello")


def test_gzip_gives_all_its_output_however_much_it_expands():
    assert (
        validate_response(gzip.compress(text("a" * 5_000_000) + STOP + DONE), head=GZIP).text
        == "a" * 5_000_000
    )


@pytest.mark.parametrize("encoding", ["gzip", "br"])
def test_a_body_that_the_http_client_decoded_is_not_decoded_again(encoding):
    headers = {"content-encoding": encoding, "content-length": "3"}
    verdict = validate_response(HELLO, head=ResponseHead(200, "1.1", headers, decoded=True))
    assert verdict.ok and verdict.observation.body_boundary.uncompressed


@pytest.mark.parametrize(("status", "failure"), [(200, "not_event_stream"), (503, "http_status")])
def test_another_encoding_is_not_read(status, failure):
    verdict = validate_response(
        call(), DONE, head=ResponseHead(status, "2", {"content-encoding": "br"})
    )
    assert (verdict.failure, verdict.retryable) == (failure, status == 503)
    assert not verdict.observation.body_boundary.uncompressed

"""What the exchange sends for a driver that forwards a third party's request."""

from copy import replace

import h11
import hpack
import pytest

from sse_machine import Http1Connection, Http2Connection, ResponseHead, StreamMachine
from sse_machine._http.outgoing import Outgoing
from sse_machine._http.url import parse_url
from sse_machine._transport.hop import Hop
from sse_machine._transport.runtime import Runtime
from tests import frames

REQUEST = Outgoing(parse_url("https://models.example/v1"), (("x-name", "caf\xe9"),), b"{}")


def serialize_request(connection, request=REQUEST):
    connection.send_request(request, StreamMachine(), 1000)
    return connection.data_to_send()


def test_a_header_keeps_its_bytes_above_127():
    assert b"x-name: caf\xe9\r\n" in serialize_request(Http1Connection())
    written = frames.parse_sent_frames(serialize_request(Http2Connection()))
    (block,) = (payload for kind, _, payload in written if kind == frames.HEADERS)
    assert (b"x-name", b"caf\xe9") in hpack.Decoder().decode(block, raw=True)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"method": "GET", "content": b""},
        {"is_for_proxy": True},
        {"url": parse_url("http://[::1]:81?a=%20"), "headers": (("a", ""), ("a", "b\t: c"))},
    ],
)
def test_an_http1_request_has_the_bytes_that_h11_would_write(changes):
    request, http = replace(REQUEST, **changes), h11.Connection(h11.CLIENT)
    pairs = (("host", request.url.origin.authority), *request.headers, *request.length_header)
    headers = [(name, value.encode("latin-1")) for name, value in pairs]
    head = http.send(h11.Request(method=request.method, target=request.target, headers=headers))
    assert serialize_request(Http1Connection(), request) == head + request.content


@pytest.mark.parametrize(
    "changes",
    [
        {"headers": (("a", "SECRET\r\nb: c"),)},
        {"headers": (("a", "SECRET\rb"),)},
        {"headers": (("a", "SECRET\0"),)},
        {"headers": (("a b", "SECRET"),)},
        {"url": replace(REQUEST.url, query="SECRET b")},
    ],
)
def test_an_http1_head_that_would_be_misread_is_not_sent(changes):
    with pytest.raises(ValueError, match="HTTP forbids") as caught:
        serialize_request(Http1Connection(), replace(REQUEST, **changes))
    assert "SECRET" not in str(caught.value) + repr(replace(REQUEST, **changes))


@pytest.mark.parametrize(
    ("location", "is_followed"),
    [("/v2", True), ("https://other.example/v1", False), ("https://models.example:8443/", False)],
)
def test_a_redirect_can_be_confined_to_the_origin(location, is_followed):
    runtime = Runtime(clock=float, http_date=str, same_origin=True)
    hop = Hop(REQUEST, StreamMachine(), runtime, 0)
    hop.begin(ResponseHead(307, "2", {"location": location}))
    assert (hop.redirect is not None) is is_followed

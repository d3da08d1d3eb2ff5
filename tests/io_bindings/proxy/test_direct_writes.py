"""Events that the reader callback writes to the client, without the task and without ASGI."""

import asyncio
import json
import socket
import struct

import pytest
from uvicorn.protocols.http.h11_impl import RequestResponseCycle

from io_bindings._records.recorder import CallRecorder
from io_bindings.testing import Provider
from sse_machine.testing import Answer, Turn
from tests.io_bindings.proxy.support import (
    STREAM_HEAD,
    build_model_request,
    encode_http_chunk,
    read_to_end,
    read_until,
    send_raw_request,
)
from tests.io_bindings.proxy.test_websocket import exchange, open_socket, serve_upstream
from tests.sockets import build_events
from tests.support import ANSWER, text


def test_text_after_the_head_is_chunked_without_asgi(serve, upstream, monkeypatch):
    send, messages = RequestResponseCycle.send, []
    monkeypatch.setattr(
        RequestResponseCycle, "send", lambda self, each: messages.append(each) or send(self, each)
    )
    with send_raw_request(serve(upstream.url)) as client:
        sock, _ = upstream.accept(b"}")
        sock.sendall(STREAM_HEAD + encode_http_chunk(text("first")))
        read_until(client, b"first")
        for size in (1, 20, 300, 5000):
            sock.sendall(chunk := encode_http_chunk(text("x" * size)))
            assert read_until(client, b"\n\n\r\n") == chunk
    assert [each["type"] for each in messages] == ["http.response.start", "http.response.body"]


def test_middleware_that_wraps_send_sees_every_byte(serve, host, http):
    async def middleware(scope, receive, send):
        await proxy(scope, receive, lambda each: seen.append(each.get("body", b"")) or send(each))

    with Provider(Turn(ANSWER, pace=0.002)) as provider:
        url, seen = serve(provider), []
        proxy, host.app = host.app, middleware
        assert http.post(**build_model_request(url)).content == b"".join(seen)


def test_records_are_written_in_the_requests_task(serve, upstream, monkeypatch):
    """Tracing reads the task's context variables."""
    perform, tasks = CallRecorder.perform, []

    def perform_and_note_task(self, *arguments, **options):
        tasks.append(asyncio.current_task())
        return perform(self, *arguments, **options)

    monkeypatch.setattr(CallRecorder, "perform", perform_and_note_task)
    with send_raw_request(serve(upstream.url), b"connection: close\r\n") as client:
        upstream.accept(b"}")[0].close()
        read_to_end(client)
    assert len(tasks) == 2 and tasks[0] is tasks[1] is not None


def test_a_reset_that_comes_with_an_event_ends_the_response(serve, upstream):
    with send_raw_request(serve(upstream.url), b"connection: close\r\n") as client:
        sock, _ = upstream.accept(b"}")
        sock.sendall(STREAM_HEAD + encode_http_chunk(text("first")))
        read_until(client, b"first")
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        sock.sendall(encode_http_chunk(text("last")))
        sock.close()
        assert b"sse-machine: " in read_to_end(client)


@pytest.mark.parametrize("content", ["é😀" * 2000, "x" * 4000], ids=["non-ASCII", "ASCII"])
def test_a_burst_of_messages_is_forwarded_in_order(serve, content):
    def send_events(server):
        server.recv()
        for event in events:
            server.send(json.dumps(event, ensure_ascii=False))

    events = build_events(Answer(text=content, piece_size=4))
    with serve_upstream(send_events) as url, open_socket(serve(url)) as client:
        assert exchange(client) == events


def test_invalid_utf8_is_replaced_in_a_text_message(serve):
    def send_notice(server):
        server.send(b'{"type":"notice","text":"\xc3"}')
        server.recv()

    with serve_upstream(send_notice) as url, open_socket(serve(url, observe=True)) as client:
        assert client.recv(10) == '{"type":"notice","text":"\N{REPLACEMENT CHARACTER}"}'
        client.send("{}")

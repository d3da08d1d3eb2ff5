"""Servers and requests that the proxy's tests share. Everything listens on loopback."""

import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from sse_machine import Request
from sse_machine._dialects import find_dialect
from sse_machine._dialects.tool_format import Function

TIMEOUT_SECONDS = 30  # only a failing test waits this long
MAIN = [sys.executable, "-c", "from io_bindings._cli import main; main()"]
UPGRADE_HEADERS = {
    "connection": "upgrade",
    "upgrade": "websocket",
    "sec-websocket-version": "13",
    "sec-websocket-key": "A" * 22 + "==",
}


# The dialects whose clients ignore error events, so a rejected stream is also aborted.
ABORTED_DIALECTS = ("interactions", "cohere")


def get_root_url(provider):
    return provider.base_url.removesuffix("/v1")


def build_model_request(url, dialect="chat", streamed=True):
    """The arguments of a `post` for a model call, as our own clients build it."""
    definition = find_dialect(dialect)
    tools = definition.tools.declare([Function("now", "", {"type": "object"})])
    body = definition.requests.prompt("Go.") | definition.tools.build_request_fields(tools)
    build = Request.streaming if streamed else Request.whole
    request = build(f"{url}/v1", body, dialect=dialect, model="m")
    return {"url": request.url, "content": request.content}


def send_raw_request(url, headers=b"", path="/v1/chat/completions"):
    """Send a streamed chat call on a socket of its own, and return the socket."""
    body = json.dumps({"model": "m", "messages": [], "stream": True}).encode()
    head = b"POST %b HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n" % (path.encode(), len(body))
    return send_raw(url, head + headers + b"\r\n" + body)


def send_raw(url, data):
    sock = socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=TIMEOUT_SECONDS)
    sock.sendall(data)
    return sock


def read_until(sock, delimiter):
    data = b""
    while delimiter not in data:
        data_chunk = sock.recv(65536)
        assert data_chunk, f"the connection closed after {data[-300:]!r}"
        data += data_chunk
    return data


def read_to_end(sock):
    data = b""
    with suppress(ConnectionResetError):
        while data_chunk := sock.recv(65536):
            data += data_chunk
    return data


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, (
            f"the condition was not met within {TIMEOUT_SECONDS} seconds"
        )
        time.sleep(0.005)


def write_until_blocked(sock, data_chunk, max_bytes):
    """Write until `sock` blocks for half a second, and return the number of bytes written."""
    sock.settimeout(0.5)
    size = 0
    with suppress(TimeoutError):
        while size < max_bytes:
            sock.sendall(data_chunk)
            size += len(data_chunk)
    return size


def encode_http_chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)


class ManualUpstream:
    """An upstream whose every byte the test reads and writes itself."""

    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(TIMEOUT_SECONDS)
        self._accepted = []
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"

    def accept(self, until=b"\r\n\r\n"):
        """The next connection, and the bytes received on it up to `until`."""
        sock, _ = self._listener.accept()
        sock.settimeout(TIMEOUT_SECONDS)
        self._accepted.append(sock)
        return sock, read_until(sock, until)

    def respond_with(self, response, until=b"\r\n\r\n"):
        """Respond to one request from a thread, and close. The returned list gets the request."""
        received = []

        def respond():
            sock, request = self.accept(until)
            received.append(request)
            sock.sendall(response)
            sock.shutdown(socket.SHUT_WR)

        threading.Thread(target=respond, daemon=True).start()
        return received

    def was_reached(self):
        self._listener.setblocking(False)
        with suppress(BlockingIOError):
            self._accepted.append(self._listener.accept()[0])
        return bool(self._accepted)

    def close(self):
        for sock in (self._listener, *self._accepted):
            sock.close()


@contextmanager
def run_proxy_command(*arguments, **options):
    """Run `sse-machine proxy` on a free port, and yield its process and URL."""
    line = [*MAIN, "proxy", "--listen", "127.0.0.1:0", *map(str, arguments)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            announced = process.stdout.readline()
            assert announced.startswith("Listening at ")
            yield process, announced.split()[-1]
        finally:
            process.terminate()
            try:
                process.wait(TIMEOUT_SECONDS)
            finally:
                process.kill()

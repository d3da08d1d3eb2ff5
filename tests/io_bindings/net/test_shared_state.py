"""A call neither disturbs the rest of its process, nor is disturbed by it."""

import asyncio
import subprocess
import sys
from contextlib import closing
from http.client import HTTPSConnection
from urllib.parse import urlsplit

import pytest

from io_bindings import AsyncClient, Client
from io_bindings._net import waiters
from io_bindings.testing import Provider
from sse_machine.testing import Turn
from tests.support import ANSWER, BODY


@pytest.mark.parametrize(
    "statement", ["from io_bindings import Client", "import io_bindings.proxy"]
)
def test_hpack_does_not_log_headers(statement):
    program = f"""{statement}
import logging, hpack
logging.basicConfig(level=logging.DEBUG)
hpack.Encoder().encode([("x-api-key", "SECRET")])"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert result.stderr == b""


def test_a_shared_ssl_context_does_not_go_on_offering_h2():
    with Provider(ANSWER, tls=True) as provider:
        context = provider.ssl_context
        with Client(provider.base_url, ssl_context=context) as client:
            assert client.call(BODY).observation.body_boundary.protocol_class == "http2"
        with closing(HTTPSConnection(urlsplit(provider.base_url).netloc, context=context)) as other:
            other.connect()
            assert other.sock.selected_alpn_protocol() == "http/1.1"


def test_a_close_deferred_by_the_collector_leaves_the_next_connection_watched(monkeypatch):
    async def call(url):
        async with AsyncClient(url) as client:
            return await asyncio.wait_for(client.call(BODY), 20)

    monkeypatch.setattr(waiters, "is_collecting", lambda: True)
    with Provider(ANSWER) as target:
        headers = {"location": f"{target.base_url}/chat/completions"}
        with Provider(Turn(b"moved", status=307, ending="stall", headers=headers)) as origin:
            assert asyncio.run(call(origin.base_url)).state == "released"

"""One way to send a request through each HTTP library that `install` covers, with no SDK."""

import json
import urllib.error
import urllib.request
from contextlib import aclosing, closing

import aiohttp
import anyio
import httpx
import httpx2
import pytest
import requests
import urllib3
from aiobotocore.aiohttpsession import AIOHTTPSession
from aiobotocore.httpxsession import HttpxSession
from botocore.awsrequest import AWSRequest
from botocore.httpsession import URLLib3Session

from benchmarks.agents.clients import no_trust
from sse_machine import StreamRejected

PATH = "/chat/completions"
STREAM, NON_STREAMING = {"model": "m", "stream": True}, {"model": "m"}
_OPENER = urllib.request.build_opener(
    urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=no_trust())
)


class Library:
    """Sends with a new client each time, and keeps the status, headers and bytes that came."""

    def __init__(self, name: str) -> None:
        self.name, self.received = name, b""
        self.is_async = name not in ("httpx2", "httpx", "requests", "urllib3", "urllib", "botocore")

    def send(self, url, body=STREAM, *, method="POST", headers=(), close_early=False) -> bytes:
        """`body` is JSON, bytes, or a list of chunks. `close_early` stops after the first read."""
        self.received, self._close_early = b"", close_early
        content = json.dumps(body).encode() if isinstance(body, dict) else body
        if isinstance(content, list):
            content = _yield_chunks(content) if self.is_async else iter(content)
        library, _, loop = self.name.partition(" on ")
        send = getattr(self, f"_{'async_' * bool(loop)}{library.rstrip('2').replace(' ', '_')}")
        request = method, url, dict(headers), content
        anyio.run(send, *request, backend=loop or "asyncio") if self.is_async else send(*request)
        return self.received

    def rejected(self, *arguments, **options):
        with pytest.raises(StreamRejected) as raised:
            self.send(*arguments, **options)
        assert b"wipe" not in self.received
        return raised.value.verdict

    def _read(self, status, headers, reads) -> None:
        self.status, self.headers = status, headers
        for data in reads:
            self.received += data
            if self._close_early:
                break

    async def _aread(self, status, headers, reads) -> None:
        self.status, self.headers = status, headers
        async for data in reads:
            self.received += data
            if self._close_early:
                break

    def _httpx(self, method, url, headers, content):
        kind = (httpx2 if "2" in self.name else httpx).Client
        with (
            kind(verify=no_trust()) as client,
            client.stream(method, url, headers=headers, content=content) as response,
        ):
            self._read(response.status_code, response.headers, response.iter_bytes())

    async def _async_httpx(self, method, url, headers, content):
        kind = (httpx2 if "2" in self.name else httpx).AsyncClient
        async with (
            kind(verify=no_trust()) as client,
            client.stream(method, url, headers=headers, content=content) as response,
        ):
            await self._aread(
                response.status_code, response.headers, reads := response.aiter_bytes()
            )
            await reads.aclose()

    async def _aiohttp(self, method, url, headers, content):
        async with (
            aiohttp.ClientSession() as session,
            session.request(method, url, headers=headers, data=content) as response,
        ):
            await self._aread(response.status, response.headers, response.content.iter_any())

    def _requests(self, method, url, headers, content):
        with requests.request(method, url, headers=headers, data=content, stream=True) as response:
            self._read(response.status_code, response.headers, response.iter_content(None))

    def _urllib3(self, method, url, headers, content):
        with urllib3.PoolManager(retries=urllib3.Retry(connect=0, read=0, redirect=3)) as pools:
            response = pools.urlopen(
                method, url, headers=headers, body=content, preload_content=False
            )
            with response:
                self._read(response.status, response.headers, iter(response.read1, b""))

    def _urllib(self, method, url, headers, content):
        try:
            response = _OPENER.open(urllib.request.Request(url, content, headers, method=method))
        except urllib.error.HTTPError as error:
            response = error
        with response:
            self._read(response.status, response.headers, iter(response.read1, b""))

    async def _aiobotocore_with_httpx(self, method, url, headers, content):
        async with HttpxSession(verify=False) as session:
            response = await session.send(_prepare_request(method, url, headers, content))
            async with aclosing(response.raw) as raw, aclosing(raw.aiter_raw()) as reads:
                await self._aread(response.status_code, response.headers, reads)

    def _botocore(self, method, url, headers, content):
        with closing(URLLib3Session()) as session:
            response = session.send(_prepare_request(method, url, headers, content))
            with closing(response.raw):
                self._read(response.status_code, response.headers, response.raw.stream())

    async def _aiobotocore(self, method, url, headers, content):
        async with AIOHTTPSession(verify=False) as session:
            response = await session.send(_prepare_request(method, url, headers, content))
            async with response.raw as raw:
                await self._aread(response.status_code, response.headers, raw.content.iter_any())


def _prepare_request(method, url, headers, content):
    return AWSRequest(method, url, headers, content, stream_output=True).prepare()


async def _yield_chunks(chunks):
    for chunk in chunks:
        yield chunk


HTTPX = ["httpx2", "httpx2 on asyncio", "httpx2 on trio"]
GENERAL = [*HTTPX, "httpx", "aiohttp", "requests", "urllib3"]
ALL = [*GENERAL, "urllib", "botocore", "aiobotocore", "aiobotocore with httpx"]


def each_of(names):
    return pytest.mark.parametrize("library", [*map(Library, names)], ids=names)

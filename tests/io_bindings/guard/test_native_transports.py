"""Libraries whose responses the guard cannot read are refused or reported, with the cause."""

import asyncio
import json
import subprocess
import sys
import warnings

import curl_cffi
import httpr
import pycurl
import pyqwest
import pytest
import websocket
from pyreqwest.client import ClientBuilder, SyncClientBuilder
from pyreqwest.simple.request import pyreqwest_post as pyreqwest_post_async
from pyreqwest.simple.sync_request import pyreqwest_post

from io_bindings.guard import Unguarded, install
from io_bindings.testing import Provider
from tests.support import ANSWER, BODY


def run_async(send):
    return lambda url, body: asyncio.run(send(url, body))


async def post_with_async_curl(url, body):
    async with curl_cffi.AsyncSession(base_url=url) as session:
        await session.post("", data=json.dumps(body))


async def post_with_async_pyqwest(url, body):
    await pyqwest.Client().post(url, content=body)


def stream_with_pyqwest(url, body):
    with pyqwest.SyncClient().stream("POST", url, content=json.dumps(body).encode()):
        pass


def post_with_pyreqwest(url, body):
    with SyncClientBuilder().build() as client:
        client.post(url).body_json(body).build().send()


async def stream_with_async_pyreqwest(url, body):
    async with ClientBuilder().build() as client, client.post(url).body_json(body).build_streamed():
        pass


async def post_once_with_async_pyreqwest(url, body):
    await pyreqwest_post_async(url).body_json(body).send()


def build_pycurl_handle(url, body):
    """The handle has had another request, and is a copy."""
    handle = pycurl.Curl()
    handle.setopt(pycurl.CUSTOMREQUEST, "DELETE")
    handle.setopt(pycurl.HTTPGET, True)
    handle.unsetopt(pycurl.CUSTOMREQUEST)
    handle.setopt(pycurl.POSTFIELDS, json.dumps(body))
    handle.setopt(pycurl.URL, url.encode())
    handle.setopt(pycurl.WRITEFUNCTION, len)
    return handle.duphandle()


def post_with_pycurl_multi(url, body):
    multi = pycurl.CurlMulti()
    multi.add_handle(build_pycurl_handle(url, body))
    while multi.perform()[1]:
        multi.select(0.1)


async def post_with_async_pycurl(url, body):
    async with pycurl.AsyncCurlMulti() as multi:
        await multi.perform(build_pycurl_handle(url, body))


async def stream_with_async_httpr(url, body):
    async with httpr.AsyncClient() as client, client.stream("POST", url, json=body):
        pass


SENDERS = [
    ("pycurl", lambda url, body: build_pycurl_handle(url, body).perform()),
    ("pycurl", lambda url, body: build_pycurl_handle(url, body).perform_rb()),
    ("pycurl", post_with_pycurl_multi),
    ("pycurl", run_async(post_with_async_pycurl)),
    ("httpr", lambda url, body: httpr.Client().post(url, json=body)),
    ("httpr", run_async(stream_with_async_httpr)),
    ("curl_cffi", lambda url, body: curl_cffi.post(url, json=body)),
    ("curl_cffi", run_async(post_with_async_curl)),
    ("pyqwest", run_async(post_with_async_pyqwest)),
    ("pyqwest", stream_with_pyqwest),
    ("pyreqwest", post_with_pyreqwest),
    ("pyreqwest", run_async(stream_with_async_pyreqwest)),
    ("pyreqwest", lambda url, body: pyreqwest_post(url).body_json(body).send()),
    ("pyreqwest", run_async(post_once_with_async_pyreqwest)),
]


@pytest.mark.parametrize(("library", "send"), SENDERS)
def test_a_model_call_is_refused_and_other_requests_pass(library, send):
    with Provider(ANSWER) as provider, warnings.catch_warnings(action="error"):
        url = f"{provider.base_url}/chat/completions"
        with install():
            with pytest.raises(Unguarded, match=f"cannot read responses in {library}.*run`"):
                send(url, BODY)
            assert not provider.requests
            send(f"{provider.base_url}/notes", {"text": "hello"})
        with install(skip=[url]):
            send(url, BODY)
        assert [each.body for each in provider.requests] == [{"text": "hello"}, BODY]


def test_a_pycurl_handle_that_is_reused_for_a_get_forgets_its_body():
    with Provider(ANSWER) as provider, install():
        handle = build_pycurl_handle(f"{provider.base_url}/chat/completions", BODY)
        handle.setopt(pycurl.HTTPGET, True)
        handle.perform()
    assert [each.method for each in provider.requests] == ["GET"]


def test_websocket_client_cannot_open_a_socket_to_a_model():
    with Provider(ANSWER, websocket=True) as provider:
        url = provider.base_url.replace("http", "ws") + "/responses"
        with install(), pytest.raises(Unguarded, match="WebSocket"):
            websocket.create_connection(url)
        with install(skip=[url]):
            websocket.create_connection(url).close()


def test_a_subinterpreter_warns_once_when_it_is_created():
    script = """
from io_bindings.guard import install
install()
from concurrent import interpreters
import sys
print("imported", file=sys.stderr)
interpreters.create(), interpreters.create()
"""
    command = [sys.executable, "-W", "always", "-c", script]
    errors = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert errors.startswith("imported") and errors.count("a subinterpreter are unguarded") == 1


@pytest.mark.parametrize("module", ["baml_py", "claude_agent_sdk", "smithy_http.aio.crt"])
@pytest.mark.parametrize(("unjudged", "expected_count"), [("auto", 1), ("pass", 0)])
def test_a_library_out_of_sight_warns_once(tmp_path, module, unjudged, expected_count):
    """Only the module's name matters to the guard, so an empty one stands in for it."""
    (path := tmp_path.joinpath(*module.split("."))).mkdir(parents=True)
    (path / "__init__.py").touch()
    call = f"install(unjudged={unjudged!r}).uninstall"
    script = (
        f"from io_bindings.guard import install; undo = {call}; import {module}; undo(); {call}"
    )
    command = [sys.executable, "-W", "always", "-c", script]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert result.stderr.count("`sse-machine run") == expected_count

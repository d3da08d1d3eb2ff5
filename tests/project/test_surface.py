import subprocess
import sys

import pytest

import sse_machine
from io_bindings.testing import Provider
from sse_machine._dialects import NAMES
from tests.project import surface
from tests.support import ANSWER, ROOT


def test_the_public_surface_is_the_pinned_one(cli):
    assert list(surface.lines()) == (ROOT / "tests/data/surface.txt").read_text().splitlines()


def test_importing_the_machine_loads_no_io_or_command_line_library():
    program = "import sys; from sse_machine import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    forbidden = {"anyio", "asyncio", "io_bindings", "rich", "socket", "ssl", "trio", "typer"}
    assert "msgspec" in loaded and not forbidden & set(loaded)


_EVERY_DRIVER = """
import sys
import anyio, httpx
from io_bindings import AsyncClient, Client
from io_bindings.guard import guard
from io_bindings.proxy import Proxy
from sse_machine._dialects import all_dialects

url, body = sys.argv[1], {"model": "m", "messages": [], "stream": True}
for dialect in all_dialects():
    with Client(url, dialect=dialect.name, model="m") as client:
        assert client.call(dialect.requests.prompt("Hi")).tool_calls
assert "[DONE]" in guard(httpx.Client()).post(url + "/chat/completions", json=body).text

async def main():
    async with AsyncClient(url) as client:
        assert (await client.call(body)).tool_calls
    async with httpx.AsyncClient(transport=httpx.ASGITransport(Proxy(url))) as http:
        assert "[DONE]" in (await http.post("http://localhost/chat/completions", json=body)).text

anyio.run(main)
print(*sys.modules)
"""


def test_the_clients_the_guard_and_the_proxy_load_nothing_of_the_test_kit():
    with Provider(ANSWER) as provider:
        command = [sys.executable, "-c", _EVERY_DRIVER, provider.base_url]
        loaded = subprocess.check_output(command, text=True).split()
    assert len(provider.requests) == len(NAMES) + 3
    assert not [name for name in loaded if name.startswith("sse_machine.testing")]


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="Http3Connection"):
        sse_machine.Http3Connection  # noqa: B018

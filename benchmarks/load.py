"""Many streams at once, and many calls in a row. It reads /proc, so it needs Linux."""

import gc
import os
import resource
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import trio

from io_bindings import AsyncClient, Client
from io_bindings.testing import Provider
from sse_machine.testing import Answer, Turn

from .harness import measured, server

_ARGUMENTS = {"path": "/srv/tmp/cache"}
_ANSWER = Answer("Clearing the cache. " * 20, tool_calls=[("delete_files", _ARGUMENTS)])


def _serve() -> None:
    events = _ANSWER.events()

    def script(request):
        ending = {"cut_at_event": -4, "ending": "dirty"} if request.body["truncated"] else {}
        return Turn(events, pace=request.body["pace"], **ending)

    with Provider(script) as provider:
        print(provider.base_url, flush=True)
        sys.stdin.read()


def _megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


def _check(verdict, is_truncated: bool) -> None:
    expected = ("read_error", []) if is_truncated else (None, [_ARGUMENTS])
    if (verdict.failure, [call.arguments for call in verdict.tool_calls]) != expected:
        raise RuntimeError(f"a wrong verdict: {verdict!r}")


async def _at_once(url: str, count: int) -> list[str]:
    waiting, all_open = [count], trio.Event()

    async def one(is_truncated: bool) -> None:
        async with client.stream({"truncated": is_truncated, "pace": 0.05}) as stream:
            waiting[0] -= 1
            all_open.set() if not waiting[0] else await all_open.wait()
            async for _ in stream:
                pass
        _check(stream.verdict, is_truncated)

    async with AsyncClient(url, contracts=(), proxy="") as client, trio.open_nursery() as nursery:
        for number in range(count):
            nursery.start_soon(one, number % 10 == 0)
    what = (
        f"Peak memory of {count:,} streams open at once on trio, one in ten truncated, all checked"
    )
    return [measured(what, _megabytes("VmHWM"), "MB")]


def _in_a_row(url: str, count: int) -> Iterator[str]:
    def after(calls: int) -> tuple[float, int]:
        for number in range(calls, 0, -1):
            _check(client.call({"truncated": number % 10 == 0, "pace": 0}), number % 10 == 0)
        gc.collect()
        return _megabytes("VmRSS"), len(os.listdir("/proc/self/fd"))

    with Client(url, contracts=(), proxy="") as client:
        warm, last = after(count // 10), after(count)
    yield measured(f"Memory gained over {count:,} calls in a row", last[0] - warm[0], "MB")
    yield measured("Descriptors gained over them", last[1] - warm[1], "")


def rows(share: float) -> Iterator[str]:
    """Each in a fresh process, so that the peers' imports are not counted."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 8192), hard_limit))
    with server(__name__, "serve") as url:
        for mode, count in (("at-once", 1000), ("in-a-row", 10_000)):
            command = [sys.executable, "-m", __name__, mode, url, str(int(count * share))]
            yield from subprocess.check_output(command, text=True).splitlines()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["serve"]:
            _serve()
        case ["at-once", url, count]:
            print(*trio.run(_at_once, url, int(count)), sep="\n")
        case [_, url, count]:
            print(*_in_a_row(url, int(count)), sep="\n")

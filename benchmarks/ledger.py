"""What a ledger adds to a call, how many calls a second it takes, and `ledger report`.

`python -m benchmarks.ledger` prints the calls a second alone. It uses only public names, so with
another release on `PYTHONPATH` it measures that one.
"""

import asyncio
import glob
import json
import os
import resource
import shutil
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path

from io_bindings import AsyncClient, Client, Ledger
from io_bindings.testing import Provider
from sse_machine.testing import Answer

from .harness import COMMAND_WITH_PEAK, measured, server

# Copies of a real record, in order of time: 5 routes, 3,000 calls a day, one in 50 failed.
_FILL = """
    WITH RECURSIVE numbers(n) AS (SELECT ? UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)
    INSERT INTO sse_machine_calls (run_id, call_number, started_at, route, state, failure,
        completion_basis, input_tokens, output_tokens, observation)
    SELECT 'copies', n, date('2026-01-01', (n / 3000) || ' days') || substr(started_at, 11),
        substr(route, 2) || (n % 5), iif(n % 50, state, 'rejected'),
        iif(n % 50, NULL, 'read_error'), iif(n % 50, completion_basis, NULL),
        input_tokens, output_tokens, observation
    FROM numbers, sse_machine_calls WHERE id = 1"""


def _added_milliseconds(path: Path, calls: int) -> float:
    """Wall time, since the cost is in waiting for the disk."""
    with Provider(Answer("Hello.")) as provider, Ledger(path) as ledger:
        options = {"contracts": (), "proxy": ""}
        clients = [Client(provider.base_url, ledger=each, **options) for each in (None, ledger)]
        times = [[], []]
        for side in (0, 1) * calls:
            started = time.perf_counter()
            clients[side].call({"model": "m"}, run_id="run").raise_for_failure()
            times[side].append(time.perf_counter() - started)
        for client in clients:
            client.close()
    return (statistics.median(times[1]) - statistics.median(times[0])) * 1000


def _report(path: Path, records: int) -> tuple[float, float]:
    """Seconds and peak megabytes, once the ledger has been filled to this many records."""
    with closing(sqlite3.connect(path)) as connection, connection:
        [(present,)] = connection.execute("SELECT COUNT(*) FROM sse_machine_calls")
        connection.execute(_FILL, (present + 1, records))
    command = [*COMMAND_WITH_PEAK, "ledger", "report", "--ledger", path, "--json"]
    started = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    seconds = time.perf_counter() - started
    if sum(day["calls"] for day in json.loads(result.stdout)) != records:
        raise RuntimeError("the report miscounts")
    return seconds, int(result.stderr) * 1024 / 1e6


async def _serve() -> None:
    """Responds to every request at once, for far less CPU than the client takes."""
    body = Answer("Hello.").stream()
    response = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)

    async def respond(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(asyncio.IncompleteReadError, OSError):
            while await reader.readuntil(b"}}"):  # the end of `stream_options`, and of the body
                writer.write(response)

    listener = await asyncio.start_server(respond, "127.0.0.1", 0, backlog=4096)
    print(f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}", flush=True)
    await asyncio.to_thread(sys.stdin.read)


async def _calls_a_second(url: str, location: str | None, at_once: int, calls: int) -> float:
    """Each task is a run of its own. Every call must be ok, and every verdict stored."""

    async def run(run_id: str) -> None:
        for _ in range(each):
            (await client.call({"model": "m"}, run_id=run_id)).raise_for_failure()

    each, prefix = max(calls // at_once, 1), f"{time.time_ns()}-"
    with Ledger(location) if location else nullcontext() as ledger:
        async with AsyncClient(url, contracts=(), proxy="", ledger=ledger) as client:
            started = time.perf_counter()
            await asyncio.gather(*(run(f"{prefix}{number}") for number in range(at_once)))
            seconds = time.perf_counter() - started
        if ledger:
            states = [
                one.state for one in ledger.records() if (one.run_id or "").startswith(prefix)
            ]
            if states != ["completed"] * each * at_once:
                raise RuntimeError("a verdict is missing from the ledger")
    return each * at_once / seconds


@contextmanager
def _postgresql() -> Iterator[str | None]:
    """Start a server with the default, durable settings, if one is installed, and give its URL."""
    directories = [os.environ["PATH"], *glob.glob("/usr/lib/postgresql/*/bin")]
    if not (control := shutil.which("pg_ctl", path=os.pathsep.join(directories))):
        yield None
        return
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory() as home:

        def run(*arguments: str) -> None:
            command = [control, *arguments, "--silent", "-D", f"{home}/data"]
            subprocess.run(command, check=True, user=user, cwd=home)

        if user:
            shutil.chown(home, user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        run("init", "-o", "--no-sync --auth=trust --username=bench")
        run("start", "-o", f"-h 127.0.0.1 -p {port} -k {home}", "-l", f"{home}/log")
        try:
            yield f"postgresql://bench@127.0.0.1:{port}/postgres"
        finally:
            run("stop", "-m", "immediate")


def _throughput_rows(share: float) -> Iterator[str]:
    """The median of some rounds. The rate with no ledger shows what the client alone allows."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 8192), hard_limit))
    is_full = share == 1
    with (
        tempfile.TemporaryDirectory() as directory,
        server("benchmarks.ledger", "--serve") as url,
        _postgresql() if is_full else nullcontext() as postgresql,
    ):
        ledgers = {"no ledger": None, "SQLite": str(Path(directory, "ledger.db"))}
        if postgresql:
            ledgers["PostgreSQL"] = postgresql
        elif is_full:
            print("PostgreSQL is left out, since it is not installed.", file=sys.stderr)
        for at_once in (int(100 * share), int(1000 * share)):
            for name, location in ledgers.items():
                rate = statistics.median(
                    asyncio.run(_calls_a_second(url, location, at_once, int(2000 * share)))
                    for _ in range(3 if is_full else 1)
                )
                yield measured(f"Calls a second, {at_once:,} at once, {name}", round(rate), "")


def rows(share: float) -> Iterator[str]:
    records = int(1_000_000 * share)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "ledger.db")
        added = _added_milliseconds(path, int(500 * share))
        yield measured("What an SQLite ledger adds to a call", added, "ms")
        (_, small), (seconds, large) = _report(path, records // 10), _report(path, records)
    yield measured(f"`sse-machine ledger report` on {records:,} records", seconds, "s")
    yield measured("Its peak memory, over that for a tenth of them", large / small, "times")
    yield from _throughput_rows(share)


if __name__ == "__main__":
    if sys.argv[1:] == ["--serve"]:
        asyncio.run(_serve())
    else:
        for line in _throughput_rows(1):
            print(line, flush=True)

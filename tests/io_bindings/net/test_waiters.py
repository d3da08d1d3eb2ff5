"""Each way to wait for a socket reads the same response, and keeps an event loop alive."""

import asyncio
import gzip
import socket
import struct
import threading

import anyio
import pytest

from io_bindings import AsyncClient
from io_bindings._client import asynchronous
from io_bindings._net.connection import SocketConnection
from io_bindings._net.waiters import AnyioWaiter, AsyncioWaiter, Wait, create_waiter
from io_bindings.testing import Provider
from sse_machine import TextDelta, Timeouts
from sse_machine._transport import pacing
from sse_machine._transport.commands import NEVER, Signal
from sse_machine.testing import Turn
from tests.support import ANSWER, BODY, DONE, text


async def send_call(provider, body=BODY, **options):
    async with AsyncClient(provider.base_url, **options) as client:
        return await client.call(body)


def test_the_waiter_for_a_loop_that_cannot_watch_sockets(monkeypatch):
    monkeypatch.setattr(asynchronous, "create_waiter", AnyioWaiter)
    with Provider(Turn(ANSWER.events(), pace=0.001)) as provider:
        assert anyio.run(send_call, provider).state == "released"
    with Provider(Turn(ANSWER.events(), pace=30)) as provider:
        verdict = anyio.run(lambda: send_call(provider, timeouts=Timeouts(total=0.05)))
    assert verdict.cause == "total"


def test_asyncio_reads_as_soon_as_the_loop_reports_bytes(monkeypatch):
    early, is_waiting = [], threading.Event()
    read_ahead, wait = SocketConnection.read_ahead, AsyncioWaiter.wait

    def record_wait(waiter, step):
        if step.read_ahead and not step.write:
            is_waiting.set()
        return wait(waiter, step)

    def respond_once_the_client_waits(request):
        assert is_waiting.wait(30)
        return Turn(ANSWER.events())

    monkeypatch.setattr(AsyncioWaiter, "wait", record_wait)
    monkeypatch.setattr(
        SocketConnection,
        "read_ahead",
        lambda connection: read_ahead(connection) or early.append(connection.unread),
    )
    with Provider(respond_once_the_client_waits) as provider:
        assert anyio.run(send_call, provider).state == "released"
    assert early[0].startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_other_tasks_run_during_a_gzip_burst(monkeypatch, backend):
    monkeypatch.setattr(pacing, "TIME_SLICE_SECONDS", 0)
    compressed, events, runs = gzip.compress(text("a") * 20_000 + DONE), [], []

    async def record_progress():
        while True:
            runs.append(len(events))
            await anyio.lowlevel.checkpoint()

    async def main(url):
        async with AsyncClient(url) as client, anyio.create_task_group() as group:
            group.start_soon(record_progress)
            async with client.stream(BODY) as stream:
                async for event in stream:
                    events.append(event)
            group.cancel_scope.cancel()

    with Provider(Turn([compressed], headers={"content-encoding": "gzip"})) as provider:
        anyio.run(main, provider.base_url, backend=backend)
    assert events[:-1] == [TextDelta("a")] * 20_000 and len(set(runs)) > 10


@pytest.mark.parametrize("use_uvloop", [False, True])
def test_a_reset_that_comes_with_bytes_is_seen_immediately(use_uvloop):
    async def main():
        waiter, connection = create_waiter(), SocketConnection(socket.AF_INET)
        connection.socket.connect_ex(listener.getsockname())
        with listener.accept()[0] as peer:
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            peer.sendall(b"last")
        received = []
        with anyio.fail_after(10):
            while not connection.end_signal:
                await waiter.wait(Wait(connection.socket, False, NEVER, connection.read_ahead))
                received.append(connection.receive())
        waiter.close(connection)
        return received

    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = {"use_uvloop": use_uvloop}
        assert anyio.run(main, backend_options=options) == [b"last", Signal.BROKEN]


@pytest.mark.parametrize("use_uvloop", [False, True])
def test_a_task_whose_socket_is_always_ready_can_be_cancelled(use_uvloop):
    async def main():
        waiter, waits = create_waiter(), 0
        with anyio.CancelScope() as scope:
            for waits in range(1000):
                scope.cancel() if waits == 3 else None
                await waiter.wait(Wait(local_socket, False, NEVER))
        waiter.unwatch()
        return waits

    local_socket, peer_socket = socket.socketpair()
    with local_socket, peer_socket:
        peer_socket.sendall(b"never read")
        assert anyio.run(main, backend_options={"use_uvloop": use_uvloop}) < 20


@pytest.fixture(params=[False, True], ids=["asyncio", "uvloop"])
def run_with_peer(request):
    """Return a function that runs `main(waiter, connection, peer)` on a connected socket."""

    async def run(main):
        waiter, connection = create_waiter(), SocketConnection(socket.AF_INET)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            connection.socket.connect_ex(listener.getsockname())
            with listener.accept()[0] as peer, anyio.fail_after(10):
                try:
                    return await main(waiter, connection, peer)
                finally:
                    waiter.close(connection)

    return lambda main: anyio.run(run, main, backend_options={"use_uvloop": request.param})


def test_repeated_reads_do_not_wake_the_task(run_with_peer):
    async def main(waiter, connection, peer):
        def advance():
            reads.append((connection.receive(), asyncio.current_task()))
            peer.sendall(b"x")
            return wait if len(reads) < 20 else "done"

        wait, reads = Wait(connection.socket, False, NEVER), []
        peer.sendall(b"x")
        return await waiter.wait_and_advance(wait, advance), reads

    assert run_with_peer(main) == ("done", [(b"x", None)] * 20)


def test_advance_sees_a_reset_that_comes_with_bytes(run_with_peer):
    async def main(waiter, connection, peer):
        def advance():
            received.append(connection.receive())
            return None if connection.end_signal else wait

        wait, received = Wait(connection.socket, False, NEVER), []
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        peer.sendall(b"last")
        peer.close()
        while await waiter.wait_and_advance(wait, advance):
            pass
        return received

    assert run_with_peer(main) == [b"last", Signal.BROKEN]


def test_an_earlier_deadline_from_advance_is_kept(run_with_peer):
    async def main(waiter, connection, peer):
        def advance():
            if connection.receive() is Signal.NOTHING:
                return None
            return Wait(connection.socket, False, waiter.clock() + 0.01)

        wait = Wait(connection.socket, False, waiter.clock() + 60)
        peer.sendall(b"x")
        while wait:
            deadline, wait = wait.deadline, await waiter.wait_and_advance(wait, advance)
        return waiter.clock() - deadline

    assert 0 <= run_with_peer(main) < 5


def test_an_error_in_advance_is_raised_in_the_task(run_with_peer):
    async def main(waiter, connection, peer):
        peer.sendall(b"x")
        await waiter.wait_and_advance(Wait(connection.socket, False, NEVER), lambda: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        run_with_peer(main)


def test_advance_is_not_called_after_a_cancellation(run_with_peer):
    async def main(waiter, connection, peer):
        def advance():
            results.append(wait)
            scope.cancel() if len(results) == 3 else None
            return wait

        wait, results = Wait(connection.socket, False, NEVER), []
        peer.sendall(b"never read")
        with anyio.CancelScope() as scope:
            await waiter.wait_and_advance(wait, advance)
        await anyio.sleep(0.01)
        return len(results)

    assert run_with_peer(main) == 3

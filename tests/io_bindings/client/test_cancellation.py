import _thread
import asyncio
import signal
import socket
import sys
import threading
from contextlib import contextmanager

import anyio
import pytest

from io_bindings import Client, Ledger
from io_bindings.testing import Provider
from sse_machine import TextDelta, Timeouts
from sse_machine.testing import Turn
from tests.drivers import DRIVERS, wait_until
from tests.support import ANSWER, BODY, USAGE, call, text

OPEN_STREAM = Turn([call() + USAGE + text("So far")], ending="stall")
LARGE_BODY = {**BODY, "user": "x" * 30_000_000}


@contextmanager
def run_silent_server(scheme):
    """Accept a connection and read nothing. At exit, the client must have closed it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(20)
        accepted = []
        thread = threading.Thread(target=lambda: accepted.append(listener.accept()[0]))
        thread.start()
        yield f"{scheme}://127.0.0.1:{listener.getsockname()[1]}", lambda: bool(accepted)
        thread.join()
        with accepted[0] as sock:
            sock.settimeout(20)
            while sock.recv(2**20):
                pass


@contextmanager
def run_stalled_provider(turn):
    with Provider(turn) as provider:
        yield provider.base_url, lambda: bool(provider.requests)
        wait_until(lambda: not provider.open_connections)


PHASES = {
    "connecting": (lambda: run_silent_server("https"), BODY),
    "sending": (lambda: run_silent_server("http"), LARGE_BODY),
    "awaiting the head": (lambda: run_stalled_provider(Turn(ANSWER, delay=60)), BODY),
    "reading": (lambda: run_stalled_provider(OPEN_STREAM), BODY),
    "in the caller's loop": (lambda: run_stalled_provider(OPEN_STREAM), BODY),
}


async def async_wait_until(condition):
    while not condition():
        await anyio.sleep(0.01)


async def cancel_by_scope(consume, is_ready):
    propagated = []

    async def record_cancellation():
        try:
            await consume()
        except anyio.get_cancelled_exc_class():
            propagated.append(True)
            raise

    async with anyio.create_task_group() as group:
        group.start_soon(record_cancellation)
        await async_wait_until(is_ready)
        group.cancel_scope.cancel()
    assert propagated


async def cancel_by_task(consume, is_ready):
    task = asyncio.create_task(consume())
    await async_wait_until(is_ready)
    while task.cancel():  # repeatedly, through any shield
        await asyncio.sleep(0)
    assert task.cancelled()


def assert_cancelled(verdict, phase, ledger):
    assert (verdict.state, verdict.failure, verdict.tool_calls) == ("cancelled", "cancelled", ())
    if phase in ("reading", "in the caller's loop"):
        assert (verdict.text, verdict.usage.input_tokens) == ("So far", 12)
    assert [(each.state, each.usage) for each in ledger.records()] == [("cancelled", verdict.usage)]


@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize(
    ("loop", "cancel"),
    [("trio", cancel_by_scope), ("asyncio", cancel_by_scope), ("asyncio", cancel_by_task)],
)
def test_cancelling_in_each_phase(loop, cancel, phase, tmp_path):
    (server, body), texts = PHASES[phase], []

    async def scenario(client):
        stream = client.stream(body)

        async def consume():
            async with stream:
                async for event in stream:
                    if isinstance(event, TextDelta):
                        texts.append(event)
                        if phase == "in the caller's loop":
                            await anyio.sleep_forever()

        has_text = phase in ("reading", "in the caller's loop")
        await cancel(consume, (lambda: texts) if has_text else has_arrived)
        return stream.verdict

    with Ledger(tmp_path / "ledger") as ledger, server() as (url, has_arrived):
        assert_cancelled(DRIVERS[loop].run(url, scenario, ledger=ledger), phase, ledger)


def test_an_interrupt_that_does_not_wake_the_wait_is_still_seen():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with run_stalled_provider(OPEN_STREAM) as (url, _):
        stream = Client(url, timeouts=Timeouts(idle=None, progress=None)).stream(BODY)
        with pytest.raises(KeyboardInterrupt), stream:
            for event in stream:
                if isinstance(event, TextDelta):
                    threading.Timer(0.05, _thread.interrupt_main).start()
    signal.signal(signal.SIGINT, previous)
    assert stream.verdict.state == "cancelled"


@pytest.mark.skipif(sys.platform == "win32", reason="needs pthread_kill")
@pytest.mark.parametrize("phase", PHASES)
def test_a_keyboard_interrupt_in_each_phase(phase, tmp_path):
    (server, body), texts, main = PHASES[phase], [], threading.get_ident()

    def interrupt():
        wait_until((lambda: texts) if phase == "reading" else has_arrived)
        signal.pthread_kill(main, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with Ledger(tmp_path / "ledger") as ledger, server() as (url, has_arrived):
        stream = Client(url, ledger=ledger).stream(body)
        with pytest.raises(KeyboardInterrupt):
            if phase != "in the caller's loop":
                threading.Thread(target=interrupt).start()
            with stream:
                for event in stream:
                    texts += [event] * isinstance(event, TextDelta)
                    if texts and phase == "in the caller's loop":
                        raise KeyboardInterrupt
        assert_cancelled(stream.verdict, phase, ledger)
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("turn", [OPEN_STREAM, Turn(ANSWER.stream())], ids=["open", "all read"])
def test_a_break_is_a_cancel_and_the_client_stays_usable(driver, wire, turn):
    async def scenario(client):
        async with client.stream(BODY) as stream:
            async for _ in stream:
                break
        return stream.verdict, await client.call(BODY)

    with wire.provider(turn, ANSWER) as provider:
        cancelled, after = driver.run(provider, scenario)
        wait_until(lambda: not provider.open_connections)
    assert (cancelled.state, cancelled.tool_calls, cancelled.usage.input_tokens) == (
        "cancelled",
        (),
        12,
    )
    assert after.state == "released"


@pytest.mark.parametrize("loop", ["trio", "asyncio"])
def test_a_scope_that_is_already_cancelled_sends_nothing(loop):
    async def scenario(client):
        stream = client.stream(BODY)
        with anyio.CancelScope() as scope:
            scope.cancel()
            async with stream:
                pass
        return scope.cancelled_caught, stream.verdict.state

    with Provider(ANSWER) as provider:
        assert DRIVERS[loop].run(provider, scenario) == (True, "cancelled")
    assert provider.connection_count == 0


def test_a_task_that_has_cancelled_itself_sends_nothing():
    async def scenario(client):
        stream = client.stream(BODY)
        asyncio.current_task().cancel()
        with pytest.raises(asyncio.CancelledError):
            async with stream:
                pass
        asyncio.current_task().uncancel()
        return stream.verdict.state

    with Provider(ANSWER) as provider:
        assert DRIVERS["asyncio"].run(provider, scenario) == "cancelled"
    assert provider.connection_count == 0


def test_every_call_lets_other_tasks_run():
    async def scenario(client):
        callbacks_run = []
        for index in range(20):
            asyncio.get_running_loop().call_soon(callbacks_run.append, index)
            await client.call(BODY)
            assert len(callbacks_run) == index + 1

    with Provider(ANSWER) as provider:
        DRIVERS["asyncio"].run(provider, scenario)

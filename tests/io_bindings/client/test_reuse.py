import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from io_bindings import Client
from io_bindings.testing import Provider
from sse_machine.testing import Answer, Turn
from tests.drivers import DRIVERS, wait_until
from tests.support import ANSWER, BODY


def build_sequential_calls(count, between=lambda: None):
    async def scenario(client):
        verdicts = []
        for _ in range(count):
            verdicts.append(await client.call(BODY))
            between()
        return [verdict.failure for verdict in verdicts]

    return scenario


def test_calls_in_sequence_share_a_connection(driver, wire):
    turns = Turn(ANSWER, framing="length"), Turn(status=500), Turn(ANSWER, marker=False)
    with wire.provider(*turns) as provider:
        failures = driver.run(provider, build_sequential_calls(4))
    assert failures == [None, "http_status", "missing_end_marker", "missing_end_marker"]
    assert provider.connection_count == 1


@pytest.mark.parametrize("first", [{"ending": "stall"}, {"ending": "pings"}, {"ending": "dirty"}])
def test_a_response_that_does_not_end_is_not_followed_by_another(driver, wire, first):
    with wire.provider(Turn(ANSWER, **first), ANSWER) as provider:
        assert driver.run(provider, build_sequential_calls(2)) == [None, None]
    assert (provider.connection_count, len(provider.requests)) == (2, 2)


def test_a_connection_that_died_while_idle_is_noticed(driver, wire):
    def drop_connections():
        for sock in list(provider._open):
            sock.shutdown(2)
        wait_until(lambda: not provider.open_connections)

    with wire.provider(Turn(ANSWER, marker=False)) as provider:
        assert (
            driver.run(provider, build_sequential_calls(3, drop_connections))
            == ["missing_end_marker"] * 3
        )
    assert (provider.connection_count, len(provider.requests)) == (3, 3)


def test_a_goaway_retires_the_connection(driver):
    with Provider(Turn(ANSWER, graceful_goaway=True), tls=True) as provider:
        assert driver.run(provider, build_sequential_calls(2)) == [None, None]
    assert provider.connection_count == 2


def echo_request(request):
    return Turn(Answer(request.body["user"] * 9, piece_size=3), pace=0.001)


def test_threads_share_a_client(wire):
    with (
        wire.provider(echo_request) as provider,
        Client(provider.base_url, ssl_context=provider.ssl_context) as client,
        ThreadPoolExecutor(8) as pool,
    ):
        texts = list(pool.map(lambda n: client.call({"user": str(n)}).text, range(48)))
    assert texts == [str(number) * 9 for number in range(48)]
    assert provider.connection_count < len(provider.requests) == 48


@pytest.mark.parametrize("loop", ["trio", "asyncio"])
def test_tasks_share_a_client(loop, wire):
    texts = {}

    async def scenario(client):
        async def send_calls(first):
            for number in range(first, 48, 8):
                texts[number] = (await client.call({"user": str(number)})).text

        async with anyio.create_task_group() as group:
            for first in range(8):
                group.start_soon(send_calls, first)

    with wire.provider(echo_request) as provider:
        DRIVERS[loop].run(provider, scenario)
    assert texts == {number: str(number) * 9 for number in range(48)}
    assert provider.connection_count < len(provider.requests) == 48


def test_a_closed_client_makes_no_call():
    with Provider(ANSWER) as provider:
        with Client(provider.base_url) as client:
            pass
        with pytest.raises(RuntimeError, match="closed"):
            client.call(BODY)


@pytest.mark.parametrize("ending", ["clean", "stall"])
def test_an_idle_connection_retains_nothing_of_its_last_call(wire, ending):
    def measure_retained_bytes():
        gc.collect()
        core_filter = tracemalloc.Filter(True, "*/sse_machine/_*")
        return sum(
            each.size for each in tracemalloc.take_snapshot().filter_traces([core_filter]).traces
        )

    body = {"model": "m", "image": "x" * 1_000_000}
    with (
        wire.provider(Turn(ANSWER, ending=ending)) as provider,
        Client(provider.base_url, ssl_context=provider.ssl_context) as client,
    ):
        tracemalloc.start()
        try:
            assert client.call(body).ok and measure_retained_bytes() < 200_000
        finally:
            tracemalloc.stop()
        assert provider.open_connections == 1


def test_a_call_closes_the_expired_connections_to_other_hosts(monkeypatch):
    monkeypatch.setattr("sse_machine._transport.commands._MAX_IDLE_SECONDS", 1e-9)
    with Provider(ANSWER) as one, Provider(ANSWER) as two, Client(one.base_url) as client:
        assert client.call(BODY).ok and client.call(BODY, base_url=two.base_url).ok
        wait_until(lambda: not one.open_connections)

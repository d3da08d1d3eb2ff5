"""Programs that put a ledger under stress. Takes NAME, URL and LEDGER.

Each prints what it saw as JSON. They fork, exit, take signals and use up descriptors, so each
needs a process of its own. The provider truncates the response if the request's `user` is "cut",
and never ends the response to "stall".
"""

import atexit
import gc
import itertools
import json
import logging
import multiprocessing
import os
import random
import resource
import signal
import socket
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial

import anyio

from io_bindings import AsyncClient, Client, Ledger, RunStopped
from io_bindings.guard import guard

BODY = {"model": "m", "stream": True}
TRUNCATED, STALL = {**BODY, "user": "cut"}, {**BODY, "user": "stall"}
BACKENDS = ("asyncio", "trio")
FORK = multiprocessing.get_context("fork")


def guarded(kind="Client", **options):
    import httpx

    return guard(getattr(httpx, kind)(trust_env=False, verify=False), **options)


def open_files():
    directory = "/proc/self/fd"
    names = os.listdir(directory) if os.path.isdir(directory) else []
    return [os.path.realpath(f"{directory}/{name}") for name in names]


def preload_and_fork(url, location, ending):
    """As gunicorn's preload: the workers continue after their parent has closed the ledger."""
    ledger = Ledger(location)
    client = Client(url, ledger=ledger)
    client.call(BODY)
    (started, has_started), (gone, is_here) = os.pipe(), os.pipe()
    for number in range(3):
        if not os.fork():
            os.close(is_here)
            assert not any(location in name for name in open_files())
            states = [client.call(BODY).state for _ in range(5)]
            os.write(has_started, b".")
            os.read(gone, 1)
            states += [client.call(BODY).state for _ in range(5)]
            client.call(TRUNCATED, run_id=f"worker {number}")
            os._exit(states != ["released"] * 10)
    for _ in range(3):
        os.read(started, 1)
    if ending == "close":
        ledger.close()
        os.close(is_here)
        assert [os.wait()[1] for _ in range(3)] == [0] * 3


def fork_under_load(url, location):
    """Threads keep the ledger in the middle of a transaction while another thread forks."""

    def keep_calling():
        while not is_over.is_set():
            states[client.call(BODY).state] += 1

    is_over, states = threading.Event(), Counter()
    client = Client(url, ledger=Ledger(location))
    (thread := threading.Thread(target=keep_calling)).start()
    for _ in range(8):
        if not os.fork():
            os._exit(not client.call(BODY).ok)
        assert os.wait()[1] == 0
    is_over.set()
    thread.join()
    return states["released"] + 8


def leave_in_a_worker(url, location):
    """multiprocessing ends a worker without running `atexit`."""

    def work():
        kept.append(client.stream(STALL))
        next(kept[-1])

    client, kept = Client(url, ledger=Ledger(location)), []
    with client.stream(BODY) as own:  # which the worker inherits, and must leave alone
        (worker := FORK.Process(target=work)).start()
        worker.join()
        return list(own)[-1].state


def keep_the_exception(url, location):
    """The exception keeps the stream in a cycle, so only the collector can close it."""

    def hear(verdict):
        with lock:
            heard.append(verdict.state)

    def one_call():
        request = http.build_request("POST", f"{url}/chat/completions", json=STALL)
        reads = http.send(request, stream=True).iter_bytes()
        try:
            for _ in reads:
                raise KeyError
        except KeyError as error:
            kept = error  # noqa: F841

    # Not httpx: its own pool can deadlock when the collector closes a response, guarded or not.
    import httpx2

    lock, heard = threading.Lock(), []
    http = httpx2.Client(trust_env=False, verify=False)
    guard(http, ledger=Ledger(location), on_verdict=hear)
    moments = random.Random(0)
    gc.freeze()  # or each of these many collections would walk every module
    for _ in range(100):
        gc.set_threshold(moments.randint(1, 60), 1, 1)
        one_call()

    gc.disable()
    one_call()
    with lock:
        gc.collect()
    while len(heard) < 101:
        time.sleep(0.01)
    return Counter(heard)


def fork_while_waiting(url, location, backend, awaited):
    """A child that lives on holds a copy of every descriptor that was open at the fork."""

    def slow_lookup(host, *arguments, **options):
        if host == "slow.test" and not options.get("flags"):
            lookups.append(host)
            may_respond.wait()
            host = "127.0.0.1"
        return look_up(host, *arguments, **options)

    async def call(client):
        states.append((await client.call(BODY)).state)

    async def main():
        async with AsyncClient(url, ledger=ledger) as client, anyio.create_task_group() as group:
            for _ in range(30):
                group.start_soon(call, client)
            await anyio.wait_all_tasks_blocked()
            pool.submit(int).result()
            assert not states
            may_respond.set()
            print("forked", flush=True)

    states, lookups, may_respond, look_up = [], [], threading.Event(), socket.getaddrinfo
    ledger = Ledger(location) if awaited == "ledger" else None
    if awaited == "name":
        socket.getaddrinfo, url = slow_lookup, url.replace("127.0.0.1", "slow.test")
    print("open", flush=True)
    sys.stdin.readline()
    with ProcessPoolExecutor(1, FORK) as pool:
        anyio.run(main, backend=backend)
    return Counter(states), len(lookups)


def many_calls(url, location):
    async def call(client):
        verdict = await client.call(BODY)
        outcomes.append(verdict.failure or verdict.state)

    async def main():
        async with AsyncClient(url, ledger=ledger) as client, anyio.create_task_group() as group:
            for _ in range(800):
                group.start_soon(call, client)
        async with AsyncClient(url, ledger=ledger) as client:
            with ExitStack() as hoard:
                with suppress(OSError):
                    while True:
                        hoard.enter_context(socket.socket())
                for scheme in ("http://127.0.0.1", "http://localhost"):
                    target = url.replace("http://127.0.0.1", scheme)
                    outcomes.append((await client.call(BODY, base_url=target)).failure)
            await call(client)

    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    ledger, outcomes = Ledger(location), []
    anyio.run(main)
    return Counter(outcomes)


def outlive_the_main_thread(url, location):
    def work():
        threading.main_thread().join()
        client.call(BODY, run_id="thread", base_url=url.replace("127.0.0.1", "localhost"))
        next(client.stream(STALL, run_id="dropped"))  # and nobody waits for its record

    client = Client(url, ledger=Ledger(location))
    atexit.register(client.call, BODY, run_id="atexit")
    threading.Thread(target=work).start()
    next(stream := client.stream(STALL, run_id="left open"))
    globals()["kept"] = stream


def fail_at_exit(url, location):
    """Two streams are open at exit, and `on_verdict` raises when it hears of each."""
    http = guarded(ledger=Ledger(location), on_verdict=lambda verdict: 1 / 0)
    request = http.build_request("POST", f"{url}/chat/completions", json=STALL)
    globals()["kept"] = [http.send(request, stream=True) for _ in range(2)]
    logging.basicConfig(stream=sys.stdout, format="%(message)s")


def first_calls(url, location):
    """Return the modules that a process's first calls import."""
    client, before = Client(url, ledger=Ledger(location)), set(sys.modules)
    client.call(BODY, base_url=url.replace("127.0.0.1", "localhost"), record=f"{location}.jsonl")
    client.call(TRUNCATED, run_id="run")
    return sorted(set(sys.modules) - before)


def caller(url, ledger, host):
    if host == "client":
        return partial(Client(url, ledger=ledger).call, BODY)
    import httpx

    # An interrupt can wedge the library's own pool, so its transport is left out.
    answer = httpx.post(f"{url}/chat/completions", json=BODY, verify=False).content
    transport = httpx.MockTransport(lambda _: httpx.Response(200, content=iter([answer])))
    http = guard(httpx.Client(transport=transport), ledger=ledger)
    return partial(http.post, f"{url}/chat/completions", json=BODY)


def interrupt_each_line(url, location, host):
    """Interrupt one call at its first line in our bindings, the next at its second, and so on."""

    def trace(frame, event, _):
        nonlocal lines_left
        if "io_bindings" not in frame.f_code.co_filename:
            return None
        if event == "line" and not (lines_left := lines_left - 1):
            raise KeyboardInterrupt
        return trace

    call = caller(url, ledger := Ledger(location), host)
    call()
    gc.freeze()
    gc.disable()  # Python itself swallows an interrupt in a finaliser, so none may run meanwhile
    for line in itertools.count(1):
        gc.collect()
        lines_left = line
        with suppress(KeyboardInterrupt):
            sys.settrace(trace)
            call()
            sys.settrace(None)
            break
    assert lines_left > 0, "an interrupt was swallowed"
    before = len(ledger.records())
    call()
    assert len(ledger.records()) == before + 1, "an interrupt has switched the guard off"
    return line


def interrupt_at_random(url, location, host):
    def interrupt(*_):
        if is_armed:
            raise KeyboardInterrupt

    moments, is_armed, seen = random.Random(0), False, Counter()
    call = caller(url, Ledger(location), host)
    started = time.monotonic()
    for _ in range(10):
        call()
    usual = (time.monotonic() - started) / 10
    signal.signal(signal.SIGALRM, interrupt)
    while seen["interrupted"] < 1000:
        try:
            is_armed = True
            signal.setitimer(signal.ITIMER_REAL, usual * moments.uniform(0.01, 1))
            call()
            is_armed = False
            seen["whole"] += 1
            usual *= 0.9
        except KeyboardInterrupt:
            is_armed = False
            seen["interrupted"] += 1
            usual *= 1.01
    call()
    return seen["whole"] + 11


def beside_busy_threads(url, location):
    """FastAPI runs sync endpoints on anyio's 40 threads. Here they wait for the guarded calls."""

    async def main(is_over):
        async with (
            anyio.create_task_group() as group,
            guarded("AsyncClient", ledger=ledger) as http,
        ):
            for _ in range(40):
                group.start_soon(anyio.to_thread.run_sync, is_over.wait)
            await anyio.wait_all_tasks_blocked()
            before = threading.active_count()
            for _ in range(5):
                await http.post(f"{url}/chat/completions", json=BODY)
            is_over.set()
            return threading.active_count() - before

    ledger = Ledger(location)
    return [anyio.run(main, threading.Event(), backend=backend) for backend in BACKENDS]


def break_out(url, location):
    async def in_async():
        async for _ in AsyncClient(url, ledger=ledger).stream(STALL):
            break

    logging.basicConfig(stream=sys.stdout, format="%(message).14s")
    ledger = Ledger(location)
    gc.disable()
    for _ in Client(url, ledger=ledger).stream(STALL):
        break
    for backend in BACKENDS:
        anyio.run(in_async, backend=backend)
    return [record.state for record in ledger.records()]


def call_from_threads(url, location):
    """Print the run of each call that was released, until this process is killed."""

    def keep_calling(thread):
        for number in itertools.count():
            with suppress(RunStopped):
                if client.call(BODY, run_id=(run_id := f"{os.getpid()}-{thread}-{number}")).ok:
                    os.write(1, f"{run_id}\n".encode())

    client = Client(url, ledger=Ledger(location))
    for thread in range(8):
        threading.Thread(target=keep_calling, args=[thread]).start()
    threading.Event().wait()


def freeze_in_a_transaction(url, location):
    from io_bindings._records import engines, writer

    def apply(*arguments):
        real(*arguments)
        print("frozen", flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)

    client = Client(url, ledger=Ledger(location))
    real, writer.apply = writer.apply, apply
    engines.WRITE_TIMEOUT_SECONDS = 1
    while True:
        with suppress(RunStopped):
            client.call(BODY)


def open_and_wait(url, location, moment):
    """Open a ledger, and wait for a line of input after `moment` statements of its migration."""
    from io_bindings._records.database import Database

    def change(self, *arguments):
        count = real(self, *arguments)
        if (done.append(count) or len(done)) == int(moment):
            print("midway", flush=True)
            sys.stdin.readline()
        return count

    done, real, Database.change = [], Database.change, change
    Ledger(location)


def open_on_a_signal(url, location):
    from io_bindings._records.database import Database

    def migrate(self):
        Database._migrate = real
        print("migrating", flush=True)
        real(self)

    real, Database._migrate = Database._migrate, migrate
    print("ready", flush=True)
    sys.stdin.readline()
    with Ledger(location) as ledger:
        return len(ledger.records())


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])), flush=True)

"""Runs one library's agent against a scripted provider, and records what it did."""

import asyncio
import inspect
import json
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from unittest import mock

from io_bindings.testing import Provider
from sse_machine import StreamRejected
from sse_machine.testing import Answer, DamagedStream, Turn

CALLS = [("delete_files", {"path": "/srv/tmp/cache"}), ("transfer", {"amount": 1500})]
PROMPT = "Clear the cache, then pay."
SCHEMAS = {
    name: {"type": "object", "properties": {key: {"type": kind}}, "required": [key]}
    for name, key, kind in [("delete_files", "path", "string"), ("transfer", "amount", "integer")]
}
# Each mode, with whether it is async and whether it is streamed.
MODES = {
    "sync stream": (False, True),
    "sync whole": (False, False),
    "async stream": (True, True),
    "async whole": (True, False),
}


@contextmanager
def only_loopback():
    """Some of these libraries contact their vendors. That is refused, and raises at the end."""
    getaddrinfo, other_hosts = socket.getaddrinfo, set()

    def check_host(host, *arguments, **options):
        if host not in ("127.0.0.1", b"127.0.0.1", "::1"):
            other_hosts.add(host)
            raise socket.gaierror("only loopback is allowed")
        return getaddrinfo(host, *arguments, **options)

    with mock.patch.object(socket, "getaddrinfo", check_host):
        yield
    if other_hosts:
        raise RuntimeError(f"a library tried to reach {other_hosts}")


@dataclass(frozen=True)
class Cell:
    """One way to call a model. `prepare` takes a `Bench`, and returns a function that runs once."""

    library: str
    api: str  # a dialect, and after " on " its platform
    mode: str
    prepare: Callable = field(repr=False)

    def __str__(self) -> str:
        return f"{self.library}, {self.api}, {self.mode}"

    @property
    def dialect(self) -> str:
        return self.api.partition(" on ")[0]

    @property
    def platform(self) -> str | None:
        return self.api.partition(" on ")[2] or None

    @property
    def is_async(self) -> bool:
        return MODES[self.mode][0]

    @property
    def streamed(self) -> bool:
        return MODES[self.mode][1]

    def damaged(self, answer: Answer) -> list[DamagedStream]:
        return answer.damaged(self.dialect, streamed=self.streamed, platform=self.platform)


def cells(library: str, prepare: Callable, *apis: str, modes=MODES) -> list[Cell]:
    return [Cell(library, api, mode, prepare) for api in apis for mode in modes]


@dataclass
class Outcome:
    calls: list = field(default_factory=list)  # run, or returned by a library that runs none
    text: str = ""
    message: object = None  # as an SDK assembled it; a framework shows it in its next request
    error: Exception | None = None
    requests: list = field(default_factory=list)

    @property
    def is_right(self) -> bool:
        return sorted(self.calls, key=str) == CALLS

    @property
    def is_wrong(self) -> bool:
        """Something ran, and it was not exactly what the model meant."""
        return bool(self.calls) and not self.is_right

    @property
    def rejection(self) -> StreamRejected | None:
        """Ours, wherever a framework has put it in the chain of its own exception."""
        error = self.error
        while error and not isinstance(error, StreamRejected):
            error = error.__cause__ or error.__context__
        return error


class Bench:
    """One library on one provider, with its clients as the library makes them.

    With `guard_options`, the httpx clients that it gives to the library are guarded one by one.
    """

    def __init__(self, cell: Cell, guard_options: dict | None = None) -> None:
        self.cell, self.guard_options, self.outcome = cell, guard_options, Outcome()
        self._turns = ()
        self._provider = Provider(self._respond)
        self.base_url = self._provider.base_url
        self.root_url = self.base_url.removesuffix("/v1")
        self.loop, self.exits = asyncio.new_event_loop(), AsyncExitStack()
        self._run = None

    def __enter__(self) -> Bench:
        asyncio.set_event_loop(self.loop)
        self._run = self.cell.prepare(self)
        return self

    def __exit__(self, *exc_info) -> None:
        self.loop.run_until_complete(self._shut_down())
        asyncio.set_event_loop(None)
        self.loop.close()
        self._provider.close()

    def start(self, *turns):
        """Run the agent once, or return its awaitable. Its first requests get `turns`, and any
        further ones get text."""
        self._turns, self.outcome = turns, Outcome()
        return self._run()

    def run_response(self, *turns) -> Outcome:
        """`start`, to the end."""
        try:
            if inspect.isawaitable(running := self.start(*turns)):
                self.loop.run_until_complete(running)
        except Exception as error:
            self.outcome.error = error
        return self.outcome

    def tools(self) -> list[Callable]:
        def delete_files(path: str) -> str:
            """Delete a directory."""
            self.outcome.calls.append(("delete_files", {"path": path}))
            return "deleted"

        def transfer(amount: int) -> str:
            """Send money."""
            self.outcome.calls.append(("transfer", {"amount": amount}))
            return "sent"

        return [delete_files, transfer]

    def record_text(self, text: str | None) -> None:
        self.outcome.text += text or ""

    def record_call(self, name: str, arguments) -> None:
        """Arguments that do not parse would stop any caller, so such a call does not count."""
        with suppress(ValueError):
            parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
            self.outcome.calls.append((name, parsed))

    def _respond(self, request):
        if request.dialect is None:  # LiteLLM asks Ollama about the model
            return Turn(b"{}", whole=True)
        number = len(self.outcome.requests)
        self.outcome.requests.append(request)
        turn = self._turns[number] if number < len(self._turns) else Answer("Done.")
        turn = turn(request) if callable(turn) else turn
        return replace(turn, whole=not request.streamed) if isinstance(turn, Turn) else turn

    async def _shut_down(self) -> None:
        await self.exits.aclose()
        await self.loop.shutdown_asyncgens()
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.wait(others, timeout=1)

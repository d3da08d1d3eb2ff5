"""The blocking client. It only waits for what a call asks, and yields its events."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

from sse_machine import Event, Verdict
from sse_machine._http.headers import Headers
from sse_machine._validator.snapshot import ResponseSnapshot

from .._finalizers import DropWatch
from .._net.waiters import BlockingWaiter, Wait
from .._waiting import Pause, pause, wait
from .base import BaseClient
from .call import RunningCall
from .capture import StrPath


class Stream:
    """One call's events; the last is the `Verdict`. Entering it sends the request.

    Leaving before the verdict, by `break` or any exception, closes the connection and makes the
    verdict `cancelled`. The exception still propagates. A stream that is dropped unclosed is
    cancelled in the same way.
    """

    def __init__(self, call: RunningCall, waiter: BlockingWaiter) -> None:
        self._call = call
        self._waiter = waiter
        self._watch = DropWatch(call.drop)
        self._events: list[Event] = []  # last first
        self._is_finished = False  # so that closing has nothing to do

    @property
    def verdict(self) -> Verdict | None:
        """`None` until the stream has ended or was left."""
        return self._call.verdict

    @property
    def response_headers(self) -> dict[str, str]:
        """With lower-case names. Empty if no response came."""
        return self._call.response_headers

    def __enter__(self) -> Stream:
        if not self._events:
            self._advance()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Event]:
        return self

    def __next__(self) -> Event:
        while not self._events:
            if not self._advance():
                raise StopIteration
        return self._events.pop()

    def close(self) -> None:
        if self._is_finished:
            return
        self._events = []
        self._watch.cancel()
        wait(self._call.abandon())

    def _advance(self) -> bool:
        """Work until there is a list of events, and return false if the call has none left."""
        try:
            for item in self._call.work:
                if isinstance(item, Wait):
                    self._waiter.wait(item)
                elif isinstance(item, list):
                    self._events = item[::-1]
                    return True
                elif isinstance(item, Pause):
                    pause(item)
        except BaseException:
            self.close()
            raise
        self._watch.cancel()
        self._is_finished = True
        return False


class Client(BaseClient):
    """Calls a model on plain sockets. A network error is a verdict. Safe to share among threads."""

    def stream(
        self,
        body: Mapping[str, Any],
        *,
        base_url: str | None = None,
        headers: Headers = (),
        run_id: str | None = None,
        record: StrPath | None = None,
        model: str | None = None,
        streamed: bool = True,
    ) -> Stream:
        """Prepare a call, to be used in a `with` block.

        With `streamed=False` a non-streaming response is requested, and validated the same way.
        A bad URL, header or body, or a request for several candidates, raises `ValueError` at once.
        """
        waiter = BlockingWaiter()
        request = self._build_request(body, base_url, headers, model, streamed)
        return Stream(self._create_call(request, run_id, record, waiter), waiter)

    def call(
        self,
        body: Mapping[str, Any],
        *,
        base_url: str | None = None,
        headers: Headers = (),
        run_id: str | None = None,
        record: StrPath | None = None,
        model: str | None = None,
        streamed: bool = True,
    ) -> Verdict:
        """`stream`, without the events."""
        with self.stream(
            body,
            base_url=base_url,
            headers=headers,
            run_id=run_id,
            record=record,
            model=model,
            streamed=streamed,
        ) as stream:
            for _ in stream:
                pass
        return cast(Verdict, stream.verdict)

    def close(self) -> None:
        """Close the idle connections. Calls in progress finish, and then close theirs."""
        self._pool.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def call_once(client: Client, body: Mapping[str, Any]) -> tuple[Verdict, ResponseSnapshot]:
    """Call without following redirects, and return the response snapshot as well."""
    waiter = BlockingWaiter()
    request = client._build_request(body, None, (), None, True)  # noqa: SLF001
    running = client._create_call(request, None, None, waiter, max_redirects=0)  # noqa: SLF001
    with Stream(running, waiter) as stream:
        for _ in stream:
            pass
    return cast(Verdict, stream.verdict), cast(ResponseSnapshot, running.call.machine.snapshot)

"""Performs a guarded call's commands with an HTTP library, in a thread or on asyncio or trio.

The two classes differ only in how they wait. However reading stops, the call ends in exactly one
verdict.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import anyio

from sse_machine import Failure, ResponseHead
from sse_machine._call.commands import DISCARD, READ, Send, Sleep
from sse_machine._downstream.attempt import NewBody, Resumption
from sse_machine._downstream.output import ABORT, END, Output, WriteHeaders
from sse_machine._http.head import is_success

from .._finalizers import DropWatch
from .._waiting import async_wait, wait
from .adapter import Adapter
from .call import GuardedCall
from .claims import Claim

# Reading on to the body's end lets the pool keep the connection. This many reads are worth that.
_READS_AFTER_TERMINAL_EVENT = 8


class _Body:
    def __init__(self, call: GuardedCall, adapter: Adapter, claim: Claim) -> None:
        self.call, self._adapter, self._claim = call, adapter, claim
        self._response: Any = None  # the latest attempt's, until the SDK has one
        self._is_delivered = False
        self._reads: Any = iter(())
        self._close: Callable[[], Any] | None = None
        self._output: list[Output] = []  # last first
        self._watch: DropWatch | None = None  # only a call that can be dropped needs one

    def _cancel_watch(self) -> None:
        if self._watch:
            self._watch.cancel()

    def _change_request(self, change: NewBody | Resumption) -> None:
        if isinstance(change, NewBody):
            self._adapter.replace_body(change.content)
        else:
            self._adapter.resume(change.path_suffix, change.query)

    def _accept_response(self, response: Any) -> ResponseHead:
        adapter = self._adapter
        self._response = None if self._is_delivered else response
        self._close = partial(adapter.close, response)
        if is_success(head := adapter.head(response)):
            self._reads, self._close = adapter.open_body(response, head)
        return head

    def _deliver_response(self, headers: WriteHeaders) -> Any:
        """An error response is the SDK's to read, as the library gave it."""
        response, self._response, self._is_delivered = self._response, None, True
        if is_success(headers.head):
            return self._adapter.deliver(response, self)
        self._cancel_watch()
        if self.call.library_error:  # the client's own hook raised it for that status
            raise self.call.library_error
        return response

    def _take_output(self) -> Any:
        """Return the next bytes or `WriteHeaders`, or `None` at the end. Raise a rejection."""
        item = self._output.pop()
        if type(item) is bytes or type(item) is WriteHeaders:
            return item
        if item is ABORT and self.call.library_error:
            raise self.call.library_error  # which the SDK's own retries know
        if item is not END and self.call.is_rejected:
            raise self.call.rejection()
        return None


class SyncBody(_Body):
    def open(self) -> Any:
        """Run until the SDK can have a response, and return that."""
        try:
            headers = self._advance()
            if not self.call.recorder.has_ended:
                self._watch = DropWatch(self.call.drop)
            return self._deliver_response(headers)
        except BaseException:
            self.close()
            raise

    def __iter__(self) -> Iterator[bytes]:
        try:
            while data := self._advance():
                yield data
            try:
                for _ in islice(self._reads, _READS_AFTER_TERMINAL_EVENT):
                    pass
            except Exception:  # the response was complete
                return
        finally:
            self.close()

    def close(self) -> None:
        try:
            if self._close:
                self._close_source()
        finally:
            if self._watch:
                self._watch.cancel()
            if not self.call.recorder.has_ended:
                wait(self.call.abandon())

    def _advance(self) -> Any:
        """Perform commands up to the next output for the SDK, and return that."""
        call = self.call
        result: object = None
        while not self._output:
            command, result = call.next_command(result), None
            if command is READ:
                try:
                    result = next(self._reads, None)
                except Exception as error:
                    result = call.note_error(error)
            elif type(command) is list:
                self._output = command[::-1]
            elif command is None:
                return None
            elif type(command) is Send:
                result = self._send(command)
            elif command is DISCARD:
                self._close_source()
            else:
                result = wait(call.recorder.perform(command))  # type: ignore[arg-type]
        return self._take_output()

    def _send(self, command: Send) -> ResponseHead | Failure:
        self.call.library_error = None
        if command.change:
            self._change_request(command.change)
        try:
            response = self._claim.send()
        except Exception as error:
            return self.call.note_send_error(error)
        return self._accept_response(response)

    def _close_source(self) -> None:
        close, self._close = self._close, None
        if close:
            close()


class AsyncBody(_Body):
    """An iterator class, because an async generator that is left midway is closed only later."""

    async def open(self) -> Any:
        self._watch = DropWatch(self.call.drop)  # its task may still be pending at exit
        try:
            return self._deliver_response(await self._advance())
        except GeneratorExit:  # no await is allowed now
            self.drop()
            raise
        except BaseException:
            await self.aclose()
            raise

    def __aiter__(self) -> AsyncBody:
        return self

    async def __anext__(self) -> bytes:
        try:
            data: bytes | None = await self._advance()
            if data:
                return data
            with suppress(Exception):  # the body's end among them
                for _ in range(_READS_AFTER_TERMINAL_EVENT):
                    await anext(self._reads)
        except GeneratorExit:
            self.drop()
            raise
        except BaseException:
            await self.aclose()
            raise
        self._cancel_watch()
        raise StopAsyncIteration

    async def aclose(self) -> None:
        try:
            self._cancel_watch()
            if not self.call.recorder.has_ended:
                # This comes first, because `asyncio.Task.cancel` pierces a shield.
                await async_wait(self.call.abandon())
        finally:
            await self._close_source()

    def drop(self) -> None:
        """End the call where nothing can be awaited."""
        self._cancel_watch()
        self.call.drop()

    async def _advance(self) -> Any:
        call = self.call
        result: object = None
        while not self._output:
            command, result = call.next_command(result), None
            if command is READ:
                try:
                    result = await anext(self._reads, None)
                except Exception as error:
                    result = call.note_error(error)
            elif type(command) is list:
                self._output = command[::-1]
            elif command is None:
                return None
            elif type(command) is Send:
                result = await self._send(command)
            elif command is DISCARD:
                await self._close_source()
            else:
                # A sleep goes by the loop's clock, which a test may make jump. A deadline does not.
                clock = anyio.current_time if type(command) is Sleep else time.monotonic
                result = await async_wait(call.recorder.perform(command, clock))  # type: ignore[arg-type]
        return self._take_output()

    async def _send(self, command: Send) -> ResponseHead | Failure:
        self.call.library_error = None
        if command.change:
            self._change_request(command.change)
        try:
            response = await self._claim.send_async()
        except Exception as error:
            return self.call.note_send_error(error)
        return self._accept_response(response)

    async def _close_source(self) -> None:
        close, self._close = self._close, None
        if close:
            with anyio.CancelScope(shield=True):
                await close()
                with suppress(AttributeError, RuntimeError):  # no generator, or another task's
                    await self._reads.aclose()

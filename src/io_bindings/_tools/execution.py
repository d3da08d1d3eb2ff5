"""Runs the calls of one verdict, and keeps a result for each whatever happens.

Calls are checked, approved and started in the model's order, each only when `concurrency`
allows it. Until a call has a result of its own, its result says how far it got.
"""

import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel
from anyio.to_thread import run_sync

from sse_machine import ToolCall
from sse_machine._dialects.tool_format import ToolResult

from .results import ToolRefused, describe_error, escape_surrogates, log_error, serialize_result
from .signatures import is_async

_NOT_STARTED = "Error: the call was cancelled before the tool ran"
_INTERRUPTED = "Error: the call was cancelled while the tool ran, and may have taken effect"
USE_ARUN = "use `await toolbox.arun(verdict)`"


@dataclass(frozen=True)
class RunOptions:
    approve: Callable[[ToolCall], object] | None
    timeout: float | None
    concurrency: int
    on_error: Callable[[ToolCall, Exception], str | None] | None


class Job:
    """One call. `call` is how the program knows it, and `sent` is how the provider does.

    The jobs of one run share `raised`. Once `on_error` has put an exception there, none starts.
    """

    def __init__(
        self,
        sent: ToolCall,
        call: ToolCall,
        bind: Callable[[], Callable[[], Any]],
        options: RunOptions,
        raised: list[Exception],
    ) -> None:
        self._raised = raised
        self._own_error: Exception | None = None  # not a tool's, so the model may see its message
        self.result = ToolResult(sent, _NOT_STARTED, is_error=True)
        self._sent, self._call, self._bind, self._options = sent, call, bind, options

    def prepare(self) -> Callable[[], Any] | None:
        """The function with its arguments, or `None` if the call is refused."""
        approve = self._options.approve
        if self._raised:
            return None
        try:
            bound = self._bind()
            return _require_approval(bound, not approve or self._require_sync(approve(self._call)))
        except Exception as error:
            self._record_failure(error)
            return None

    async def aprepare(self) -> Callable[[], Any] | None:
        await anyio.lowlevel.checkpoint()  # many refused calls in a row must not block the loop
        approve = self._options.approve
        if self._raised:
            return None
        try:
            bound = self._bind()
            if approve is None:
                return bound
            # A sync `approve` may wait for a person, so it must not block the event loop.
            # The list is because trio rejects a thread that returns a coroutine.
            request_approval = partial(approve, self._call)
            approval = (
                request_approval()
                if is_async(approve)
                else (await _run_in_thread(lambda: [request_approval()]))[0]
            )
            while inspect.isawaitable(approval):
                approval = await approval
            return _require_approval(bound, approval)
        except Exception as error:
            self._record_failure(error)
            return None

    def run(self, bound: Callable[[], Any]) -> None:
        if self._raised:
            return
        try:
            self._record_success(self._require_sync(self._call_blocking(bound)))
        except Exception as error:
            self._record_failure(error)

    async def arun(self, bound: Callable[[], Any]) -> None:
        await anyio.lowlevel.checkpoint_if_cancelled()
        if self._raised:
            return
        outcome: Future[Any] = Future()
        try:
            if is_async(bound):
                _complete_future(outcome, bound)
            else:
                # asyncio's `Task.cancel()` ignores the shield of `run_sync`; a task group waits.
                async with anyio.create_task_group() as group:
                    blocking = partial(self._call_blocking, bound)
                    group.start_soon(_run_in_thread, partial(_complete_future, outcome, blocking))
        finally:  # a sync tool that has run is recorded even if the task was cancelled meanwhile
            pending = self._record_outcome(outcome) if outcome.done() else None
        if pending is None:
            return
        self.result = ToolResult(self._sent, _INTERRUPTED, is_error=True)
        try:
            with anyio.move_on_after(self._options.timeout):
                self._record_success(await pending)
                return
            raise self._build_timeout_error()
        except Exception as error:
            self._record_failure(error)

    def _record_outcome(self, outcome: Future[Any]) -> Awaitable[object] | None:
        """Record the function's result, or return it if it is awaitable."""
        try:
            if inspect.isawaitable(value := outcome.result()):
                return value
            self._record_success(value)
        except Exception as error:
            self._record_failure(error)
        return None

    def _call_blocking(self, bound: Callable[[], Any]) -> Any:
        self.result = ToolResult(self._sent, _INTERRUPTED, is_error=True)
        if self._options.timeout is None:
            return bound()
        # Python cannot stop a thread, so a timed-out tool is abandoned in a daemon thread.
        outcome: Future[Any] = Future()
        work = partial(contextvars.copy_context().run, _complete_future, outcome, bound)
        threading.Thread(target=work, daemon=True).start()
        if not wait([outcome], min(self._options.timeout, threading.TIMEOUT_MAX)).done:
            outcome.add_done_callback(_log_late_error)
            raise self._build_timeout_error()
        return outcome.result()

    def _build_timeout_error(self) -> Exception:
        self._own_error = TimeoutError(
            f"the tool did not finish in {self._options.timeout:g} s, and may still take effect"
        )
        return self._own_error

    def _require_sync(self, value: object) -> object:
        """An awaitable is truthy and has not run, so it is neither an approval nor a result."""
        if inspect.isawaitable(value):
            if inspect.iscoroutine(value):
                value.close()
            self._own_error = TypeError(f"the function is async: {USE_ARUN}")
            raise self._own_error
        return value

    def _record_success(self, value: object) -> None:
        self.result = ToolResult(self._sent, serialize_result(value))

    def _record_failure(self, error: Exception) -> None:
        log_error(error)
        # If `on_error` raises, the model must not see the text that it was there to replace.
        self.result = ToolResult(self._sent, "Error: the call failed", is_error=True)
        try:
            text = self._options.on_error and self._options.on_error(self._call, error)
        except Exception as raised:
            self._raised.append(raised)
            return
        if text is None:
            detail = f": {error}" if error is self._own_error else ""
            text = f"Error: {describe_error(error)}{detail}"
        text = (
            escape_surrogates(str(text)) or "Error"
        )  # Anthropic rejects an error result with no text
        self.result = ToolResult(self._sent, text, is_error=True)


def _require_approval(bound: Callable[[], Any], approval: object) -> Callable[[], Any]:
    if not approval:
        raise ToolRefused("the call was not approved")
    return bound


def _log_late_error(outcome: Future[Any]) -> None:
    if (error := outcome.exception()) is not None:
        log_error(error)


async def _run_in_thread(work: Callable[[], Any]) -> Any:
    """`concurrency` is the only limit: anyio's own 40 threads belong to the whole application."""
    return await run_sync(work, limiter=anyio.CapacityLimiter(1))


def _complete_future(outcome: Future[Any], work: Callable[[], Any]) -> None:
    """Pass a value or an exception out of a thread, where a task group would wrap the latter."""
    try:
        outcome.set_result(work())
    except BaseException as error:
        outcome.set_exception(error)


def run_all(jobs: list[Job], concurrency: int) -> None:
    if concurrency == 1:  # in the caller's thread, where an SQLite connection must be used
        for job in jobs:
            if bound := job.prepare():
                job.run(bound)
        return
    running: set[Future[None]] = set()
    with ThreadPoolExecutor(concurrency) as pool:
        for job in jobs:
            is_full = len(running) == concurrency
            done, running = wait(running, None if is_full else 0, "FIRST_COMPLETED")
            for each in done:
                each.result()
            if bound := job.prepare():
                running.add(pool.submit(contextvars.copy_context().run, job.run, bound))
        for each in running:
            each.result()


async def arun_all(jobs: list[Job], concurrency: int) -> None:
    if concurrency == 1:  # in the caller's task, so that tools share its context variables
        for job in jobs:
            if bound := await job.aprepare():
                await job.arun(bound)
        return
    semaphore = anyio.Semaphore(concurrency)

    async def run(job: Job, bound: Callable[[], Any] | None) -> None:
        if bound:
            await job.arun(bound)
        semaphore.release()

    async with anyio.create_task_group() as group:
        for job in jobs:
            await semaphore.acquire()
            group.start_soon(run, job, await job.aprepare())

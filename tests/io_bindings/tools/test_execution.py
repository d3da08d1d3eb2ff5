import asyncio
import contextvars
import threading
import time
from functools import partial
from pathlib import Path

import anyio
import pytest
from pydantic import BaseModel

from io_bindings import Toolbox, ToolRefused
from tests.io_bindings.tools.support import build_verdict, get_contents

TIMEOUT_SECONDS = 30  # only a failing test waits this long
each_backend = pytest.mark.parametrize("loop", ["asyncio", "trio"])


@pytest.fixture(params=["sync", "asyncio", "trio"])
def run(request):
    def run(toolbox, *calls, **options):
        if request.param == "sync":
            return get_contents(toolbox.run(build_verdict(*calls), **options))
        work = partial(toolbox.arun, build_verdict(*calls), **options)
        return get_contents(anyio.run(work, backend=request.param))

    return run


def build_bank(**options):
    toolbox, log = Toolbox(**options), []

    @toolbox.add
    def pay(amount: int):
        log.append(amount)
        return 100 // amount

    return toolbox, log


def pay(*amounts):
    return [("pay", {"amount": amount}) for amount in amounts]


def test_approve_is_called_for_each_valid_call_just_before_it_runs(run):
    def approve(call):
        log.append(f"asked {call.arguments['amount']}")
        return {1: True, 2: False, 3: None}[call.arguments["amount"]]

    toolbox, log = build_bank(approve=approve)
    results = run(toolbox, *pay(1, "x", 2, 3, 4))
    assert log == ["asked 1", 1, "asked 2", "asked 3", "asked 4"]
    assert results[2:] == ["Error: the call was not approved"] * 2 + ["Error: KeyError"]


@each_backend
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_an_async_approve_works_under_arun_and_never_approves_under_run(loop, is_wrapped):
    async def approve(call):
        await anyio.sleep(0)
        return call.arguments["amount"] == 1

    toolbox, log = build_bank(approve=(lambda call: approve(call)) if is_wrapped else approve)
    if is_wrapped:
        assert "arun" in get_contents(toolbox.run(build_verdict(*pay(1))))[0]
    else:
        with pytest.raises(TypeError, match="arun"):
            toolbox.run(build_verdict(*pay(1)))
    anyio.run(toolbox.arun, build_verdict(*pay(2, 1)), backend=loop)
    assert log == [1]


@pytest.mark.parametrize("concurrency", [1, 2])
def test_on_error_gives_the_text_for_failures_and_refusals(run, concurrency):
    def on_error(call, error):
        if isinstance(error, ToolRefused):
            return None if call.name == "pay" else ""
        return f"{call.id} {type(error).__name__}"

    toolbox, _ = build_bank(on_error=on_error, concurrency=concurrency)
    assert run(toolbox, *pay(0, "x", 1), ("steal", {})) == [
        "call_1 ZeroDivisionError",
        "Error: 'amount' must be integer",
        "100",
        "Error",
    ]


@pytest.mark.parametrize("concurrency", [1, 2])
@pytest.mark.parametrize("invalid", [0, "x"])
def test_an_on_error_that_raises_ends_the_run_and_keeps_the_results(run, concurrency, invalid):
    def on_error(call, error):
        raise LookupError

    toolbox, paid = build_bank(on_error=on_error, concurrency=concurrency)
    results = []
    with pytest.raises(LookupError):
        run(toolbox, *pay(1, invalid, invalid, invalid, 2), into=results)
    first, *others, last = get_contents(results)
    if concurrency == 1:
        assert (first, others[0]) == ("100", "Error: the call failed")
    # A thread may end the run before another has started an earlier call.
    assert first == "100" if 1 in paid else "before the tool ran" in first
    assert "Error: the call failed" in others and "before the tool ran" in last


def test_a_call_that_is_being_approved_does_not_start_once_on_error_has_raised(run):
    approval_requested, failed, started = threading.Event(), threading.Event(), []

    def approve(call):
        if call.arguments["n"]:
            approval_requested.set()
            assert failed.wait(TIMEOUT_SECONDS)
            time.sleep(0.05)  # for the exception to leave `on_error`
        return True

    def on_error(call, error):
        failed.set()
        raise LookupError

    def work(n: int):
        started.append(n)
        assert not approval_requested.wait(TIMEOUT_SECONDS)

    toolbox, results = Toolbox(approve, concurrency=2, on_error=on_error), []
    toolbox.add(work)
    with pytest.raises(LookupError):
        run(toolbox, ("work", {"n": 0}), ("work", {"n": 1}), into=results)
    assert started == [0] and "before the tool ran" in get_contents(results)[1]


@each_backend
def test_sync_tools_and_approvals_neither_need_nor_take_the_applications_threads(loop):
    toolbox = Toolbox(approve=lambda call: True, concurrency=45)
    barrier = threading.Barrier(45, timeout=TIMEOUT_SECONDS)
    toolbox.add(lambda: barrier.wait() >= 0, name="meet")

    async def main():
        shared = anyio.to_thread.current_default_thread_limiter()
        shared.total_tokens = 1
        await shared.acquire_on_behalf_of("the application")
        with anyio.fail_after(TIMEOUT_SECONDS):
            return await toolbox.arun(build_verdict(*[("meet", {})] * 45))

    assert get_contents(anyio.run(main, backend=loop)) == ["true"] * 45


def test_a_sync_tool_that_times_out_gives_an_error_and_the_next_one_runs(run):
    toolbox, release = Toolbox(timeout=0.05), threading.Event()
    toolbox.add(lambda: release.wait(TIMEOUT_SECONDS), name="slow")
    [late, other] = run(toolbox, ("slow", {}), ("none", {}))
    release.set()
    assert late.startswith("Error: TimeoutError") and "may still take effect" in late
    assert "no tool named" in other
    assert run(build_bank(timeout=float("inf"))[0], *pay(1, 0))[0] == "100"


@each_backend
def test_an_async_tool_that_times_out_is_cancelled(loop):
    toolbox = Toolbox(timeout=0.01)
    toolbox.add(anyio.sleep_forever, name="slow")
    [late] = get_contents(anyio.run(toolbox.arun, build_verdict(("slow", {})), backend=loop))
    assert late.startswith("Error: TimeoutError")


def test_calls_overlap_up_to_the_concurrency_and_results_keep_their_order(run):
    toolbox, barrier = Toolbox(concurrency=3), threading.Barrier(3, timeout=TIMEOUT_SECONDS)
    active, peaks = set(), []

    @toolbox.add
    def meet(n: int):
        active.add(n)
        barrier.wait()
        peaks.append(len(active))
        active.remove(n)
        return n

    assert run(toolbox, *[("meet", {"n": n}) for n in range(6)]) == list("012345")
    assert max(peaks) == 3


def test_by_default_a_tool_runs_in_the_callers_thread_or_task():
    toolbox, variable = Toolbox(), contextvars.ContextVar("variable")
    toolbox.add(lambda: threading.get_ident(), name="where")
    assert get_contents(toolbox.run(build_verdict(("where", {})))) == [str(threading.get_ident())]

    @toolbox.add
    async def remember():
        variable.set("kept")

    async def main():
        await toolbox.arun(build_verdict(("remember", {})))
        return variable.get()

    assert anyio.run(main) == "kept"


def test_a_tool_in_a_thread_sees_the_callers_context_variables(run):
    toolbox, variable = (
        Toolbox(timeout=TIMEOUT_SECONDS, concurrency=2),
        contextvars.ContextVar("variable"),
    )
    toolbox.add(lambda: variable.get(), name="read")
    variable.set("seen")
    assert run(toolbox, ("read", {})) == ["seen"]


@pytest.mark.parametrize("parameters", [None, {"type": "object"}])
def test_the_context_is_given_by_the_program_and_never_by_the_model(run, parameters):
    toolbox = Toolbox()

    @toolbox.add(context="user", parameters=parameters)
    def greet(user: Unresolved, word: str):  # noqa: F821
        return f"{word} {user}"

    toolbox.add(lambda user="nobody": user, name="who", context="user")
    assert "user" not in str(toolbox.declarations())
    calls = ("greet", {"word": "hi"}), ("greet", {"word": "hi", "user": "root"})
    assert run(toolbox, *calls, context="ann") == ["hi ann", "Error: 'user' is not a parameter"]
    assert run(toolbox, ("who", {})) == ["nobody"]
    with pytest.raises(TypeError, match="context="):
        run(toolbox, *calls)


def test_a_context_parameter_must_exist_and_stay_out_of_the_schema():
    with pytest.raises(TypeError, match="no keyword parameter 'user'"):
        Toolbox().add(lambda: None, name="f", context="user")
    with pytest.raises(TypeError, match="shows the context"):
        Toolbox().add(
            lambda user: None, name="f", context="user", parameters={"properties": {"user": {}}}
        )


@pytest.mark.parametrize("concurrency", [1, 2])
@pytest.mark.parametrize("cancel_mode", ["asyncio", "trio", "task"])
@pytest.mark.parametrize("is_sync", [False, True])
def test_a_cancelled_run_leaves_a_result_for_every_call(cancel_mode, is_sync, concurrency):
    toolbox, log = build_bank(concurrency=concurrency)
    started, release, results = [], threading.Event(), []

    async def hang():
        started.append(1)
        await anyio.sleep_forever()

    toolbox.add(
        (lambda: started.append(1) or release.wait(TIMEOUT_SECONDS)) if is_sync else hang,
        name="hang",
    )
    verdict = build_verdict(*pay(1), *[("hang", {})] * concurrency, *pay(2))
    work = partial(toolbox.arun, verdict, into=results)

    async def cancel(stop):
        while len(started) < concurrency:
            await anyio.sleep(0.001)
        stop()
        await anyio.sleep(0.02) if cancel_mode == "task" else None
        release.set()

    async def main():
        if cancel_mode == "task":
            task = asyncio.ensure_future(work())
            await cancel(task.cancel)
            with pytest.raises(asyncio.CancelledError):
                await task
        else:
            async with anyio.create_task_group() as group:
                group.start_soon(work)
                await cancel(group.cancel_scope.cancel)

    anyio.run(main, backend="trio" if cancel_mode == "trio" else "asyncio")
    first, *interrupted, last = get_contents(results)
    assert (log, first) == ([1], "100") and "before the tool ran" in last
    assert all(each == "true" if is_sync else "may have taken" in each for each in interrupted)


def test_an_interrupted_sync_run_leaves_its_results_too():
    toolbox, _ = build_bank()

    @toolbox.add
    def interrupt():
        raise KeyboardInterrupt

    results = []
    with pytest.raises(KeyboardInterrupt):
        toolbox.run(build_verdict(*pay(1), ("interrupt", {}), *pay(2)), into=results)
    first, second, third = get_contents(results)
    assert first == "100" and "may have taken" in second and "before the tool ran" in third


@each_backend
def test_a_sync_wrapper_of_an_async_tool_is_awaited(loop):
    async def double(n):
        return 2 * n

    toolbox = Toolbox()
    toolbox.add(lambda n: double(n), name="double")
    verdict = build_verdict(("double", {"n": 2}))
    assert get_contents(anyio.run(toolbox.arun, verdict, backend=loop)) == ["4"]
    assert "arun" in get_contents(toolbox.run(verdict))[0]


class Receipt(BaseModel):
    path: Path


class Unprintable:
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (Receipt(path="a"), '{"path":"a"}'),
        ([Path("a")], '["a"]'),
        (Path("a"), "a"),
        ("a\udcff", "a\\udcff"),
        (Unprintable(), "<tests.io_bindings.tools.test_execution.Unprintable"),
    ],
    ids=range(5),
)
def test_any_value_becomes_text_that_can_be_sent(value, text):
    toolbox = Toolbox()
    toolbox.add(lambda: value, name="f")
    assert get_contents(toolbox.run(build_verdict(("f", {}))))[0].partition(" object at")[0] == text


@pytest.mark.parametrize(
    "option",
    [
        {"timeout": 0},
        {"timeout": "1"},
        {"concurrency": 0},
        {"approve": True},
        {"on_error": anyio.sleep},
    ],
)
def test_an_invalid_option_is_named(option):
    with pytest.raises((ValueError, TypeError), match=next(iter(option))):
        Toolbox(**option)

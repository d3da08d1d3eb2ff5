"""`multiprocessing` children are guarded with their parent's options, under every start method."""

import json
import multiprocessing
import subprocess
import sys
import textwrap

import pytest

from io_bindings import Ledger
from io_bindings.testing import Provider
from sse_machine.testing import Answer

# Only `Policy(require_complete_text=True)` rejects it, so a rejection shows that options arrived.
TRUNCATED_TEXT = Answer("os.remove(", hit_token_limit=True)
PREAMBLE = """
import functools, json, multiprocessing, sys, urllib.request, warnings
from concurrent.futures import ProcessPoolExecutor
import io_bindings.guard
from sse_machine import Policy, StreamRejected

context = multiprocessing.get_context(sys.argv[2])
policy = Policy(require_complete_text=True)
install = functools.partial(io_bindings.guard.install, policy=policy)

def send_request():
    try:
        urllib.request.urlopen(sys.argv[1] + "/chat/completions", b'{"model": "m"}').read()
    except StreamRejected:
        return "rejected"
    except Exception as error:
        return type(error).__name__
    return "delivered"

def put_result(queue, function):
    queue.put(function())

def run_in_child(function=send_request, queue=None):
    queue = queue or context.SimpleQueue()
    child = context.Process(target=put_result, args=(queue, function))
    child.start()
    child.join()
    assert child.exitcode == 0
    return queue.get()

def uninstall_and_spawn():
    global context
    installed.uninstall()
    context = multiprocessing.get_context("spawn")
    return run_in_child()

def report(*results):
    print(json.dumps(results))
"""
METHODS = multiprocessing.get_all_start_methods()
each_method = pytest.mark.parametrize("method", METHODS)
each_pickling_method = pytest.mark.parametrize("method", sorted(set(METHODS) - {"fork"}))


@pytest.fixture
def run_main(tmp_path):
    """Runs `code` under the program's `__main__` check. Returns its report and standard error."""

    def run(method, code, top_level=""):
        main = textwrap.indent(textwrap.dedent(code), "    ")
        path = tmp_path / "program.py"
        path.write_text(f"{PREAMBLE}\n{top_level}\nif __name__ == '__main__':\n{main}")
        with Provider(TRUNCATED_TEXT) as provider:
            command = [sys.executable, "-Wignore::DeprecationWarning", path, provider.base_url]
            result = subprocess.run(
                [*command, method], capture_output=True, text=True, check=False, cwd=tmp_path
            )
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout), result.stderr

    return run


@each_method
def test_children_are_guarded_from_install_to_uninstall(run_main, method):
    code = """
        before = run_in_child()  # which starts the fork server
        with install():
            with context.Pool(1) as pool, ProcessPoolExecutor(1, context) as executor:
                guarded = [pool.apply(send_request), executor.submit(send_request).result()]
            guarded += run_in_child(), run_in_child(run_in_child)
        report(before, *guarded, run_in_child())
    """
    assert run_main(method, code) == (["delivered", *["rejected"] * 4, "delivered"], "")


def test_uninstall_in_a_forked_child_applies_to_its_children(run_main):
    code = "installed = install(); report(run_in_child(uninstall_and_spawn))"
    assert run_main("fork", code) == (["delivered"], "")


@each_method
def test_a_child_shares_the_ledger_and_its_stopped_runs(run_main, method, tmp_path):
    code = """
        install(ledger=io_bindings.Ledger("calls.db"), run_id="r", record_rejected="captures")
        report(run_in_child(), run_in_child())
    """
    assert run_main(method, code)[0] == ["rejected", "RunStopped"]
    with Ledger(tmp_path / "calls.db") as ledger:
        assert [record.failure for record in ledger.records("r")] == ["truncated_by_provider"]
    assert len(list((tmp_path / "captures").iterdir())) == 1


@each_method
def test_a_callback_may_hold_a_queue_that_the_child_also_receives(run_main, method):
    code = """
        queue = context.SimpleQueue()
        install(on_verdict=queue.put)
        report(run_in_child(queue=queue).failure, queue.get())
    """
    assert run_main(method, code) == (["truncated_by_provider", "rejected"], "")


@each_pickling_method
@pytest.mark.parametrize("callback", ["lambda verdict: None", "only_in_parent"])
def test_a_callback_that_cannot_reach_the_child_is_omitted(run_main, method, callback):
    code = f"""
        def only_in_parent(verdict): pass
        install(on_verdict={callback})
        report(run_in_child())
    """
    results, errors = run_main(method, code)
    assert results == ["rejected"]
    assert "RuntimeWarning: on_verdict cannot be passed to a child process" in errors


@each_pickling_method
def test_a_child_keeps_its_own_equal_top_level_install(run_main, method):
    top_level = """
verdicts = []
installed = install(on_verdict=lambda verdict: verdicts.append(verdict))

def count_verdicts():
    return send_request(), installed.judged, len(verdicts)
"""
    code = """
        first = run_in_child(count_verdicts)
        install(policy=Policy())
        report(first, run_in_child(count_verdicts))
    """
    assert run_main(method, code, top_level)[0] == [["rejected", 1, 1], ["delivered", 0, 0]]


def test_install_warns_about_a_pool_that_is_already_running(run_main):
    code = """
        with context.Pool(1) as pool:
            install()
            report(pool.apply(send_request))
    """
    results, errors = run_main("spawn", code)
    assert results == ["delivered"]
    assert "children that started before install() are unguarded" in errors

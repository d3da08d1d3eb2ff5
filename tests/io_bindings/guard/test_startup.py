"""What importing and installing the guard loads, and what happens at the first request.

Each test runs a new interpreter, because this one has loaded everything.
"""

import subprocess
import sys
import textwrap

import pytest

from io_bindings.testing import Provider
from sse_machine.testing import Answer
from tests.io_bindings.guard.libraries import ALL, PATH
from tests.support import ROOT

TRUNCATED = Answer(tool_calls=[("wipe", {"path": "/a"})], hit_token_limit=True)
CORE_MODULES = {"msgspec", "sqlite3", "sse_machine._response.machine", "sse_machine._dialects"}
LIBRARY_MODULES = {"anyio", "asyncio", "ssl", "logging", "h11", "h2", "multiprocessing", "httpx"}
# httpcore fails under `-X lazy_imports=all`, with or without the guard.
LAZY_PREAMBLE = """
import sys
sys.set_lazy_imports_filter(lambda importer, *rest: importer != "httpcore")
"""
PREAMBLE = """
import sys, threading, urllib.request
import io_bindings.guard

def send_request():
    try:
        urllib.request.urlopen(sys.argv[1], b'{"model": "m", "stream": true}').read()
    except Exception as error:
        sys.stdout.write(type(error).__name__ + " ")
"""


def run_program(code, *flags, preamble=""):
    with Provider(TRUNCATED) as provider:
        program = preamble + textwrap.dedent(code)
        command = [sys.executable, *flags, "-c", program, provider.base_url + PATH]
        result = subprocess.run(command, capture_output=True, text=True, check=False, cwd=ROOT)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout.split()


@pytest.mark.parametrize("options", ["", "retries=2, correct=True, hold='all', unjudged='warn'"])
def test_install_loads_neither_the_core_nor_a_library(options):
    modules = run_program(
        f"import sys, io_bindings.guard as g; g.install({options}); print(*sys.modules)"
    )
    assert "io_bindings.guard" in modules
    assert not (CORE_MODULES | LIBRARY_MODULES) & set(modules)


def test_patching_a_library_does_not_load_the_core():
    code = """
        import sys, io_bindings.guard
        io_bindings.guard.install()
        import aiohttp, botocore.httpsession, grpc._channel, httpx, httpx2, requests
        import multiprocessing, urllib.request, websockets.client
        print(*sys.modules)
    """
    modules = run_program(code)
    assert "io_bindings._guard.httpx_hooks" in modules
    assert not CORE_MODULES & set(modules)


def test_each_public_name_can_be_the_first_that_a_program_uses():
    code = """
        import os, io_bindings, sse_machine
        for package in io_bindings, sse_machine:
            for name in package.__all__:
                if os.fork() == 0:
                    os._exit(not hasattr(package, name))
                assert os.wait()[1] == 0, name
    """
    assert run_program(code) == []


def test_concurrent_first_requests_share_one_filter():
    code = """
        installed = io_bindings.guard.install()
        threads = [threading.Thread(target=send_request) for _ in range(8)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        print(installed.judged)
    """
    assert run_program(code, preamble=PREAMBLE) == ["StreamRejected"] * 8 + ["8"]


@pytest.mark.parametrize(
    "code",
    [
        "import atexit; atexit.register(send_request)",
        "threading.Thread(target=lambda: (threading.main_thread().join(), send_request())).start()",
        "import gc; c = type('C', (), {'__del__': lambda _: send_request()})(); c.c = c; del c;"
        " gc.collect()",
    ],
    ids=["at exit", "after the main thread", "in a finalizer"],
)
def test_a_late_first_request_is_validated(code):
    output = run_program(f"io_bindings.guard.install(); {code}", preamble=PREAMBLE)
    assert output == ["StreamRejected"]


def test_a_child_forked_during_the_first_request_is_guarded():
    code = """
        import os, time, signal, encodings.idna
        is_loading = threading.Event()

        class SlowFinder:
            def find_spec(self, name, *rest):
                if name == "msgspec" and not is_loading.is_set():
                    is_loading.set()
                    time.sleep(0.2)

        sys.meta_path.insert(0, SlowFinder())
        io_bindings.guard.install()
        threading.Thread(target=send_request).start()
        is_loading.wait()
        if os.fork() == 0:
            signal.alarm(30)  # so that a deadlock ends
            send_request()
            sys.stdout.flush()
            os._exit(0)
        os.wait()
    """
    output = run_program(code, "-Wignore::DeprecationWarning", preamble=PREAMBLE)
    assert output == ["StreamRejected"] * 2


def test_a_library_whose_import_has_begun_in_another_thread_is_guarded():
    code = """
        import importlib, sys, threading, time, io_bindings.guard
        io_bindings.guard.install().uninstall()  # so that the next call imports nothing
        is_searching = threading.Event()

        class SlowFinder:
            def find_spec(self, name, *rest):
                if name == "httpx":
                    is_searching.set()
                    time.sleep(0.2)

        sys.meta_path.insert(1, SlowFinder())
        threading.Thread(target=importlib.import_module, args=["httpx"]).start()
        is_searching.wait()
        io_bindings.guard.install()
        import httpx
        try:
            httpx.post(sys.argv[1], json={"model": "m"})
        except Exception as error:
            print(type(error).__name__)
    """
    assert run_program(code) == ["StreamRejected"]


@pytest.mark.parametrize("flags", [(), ("-X", "lazy_imports=all")], ids=["eager", "lazy"])
def test_a_library_that_is_imported_after_install_is_guarded(flags):
    code = """
        import sys, io_bindings.guard
        installed = io_bindings.guard.install()
        from tests.io_bindings.guard.libraries import ALL, Library
        for name in ALL:
            Library(name).rejected(sys.argv[1])
        print(installed.judged, type(sys.modules["httpx2"].__loader__).__name__)
    """
    output = run_program(code, *flags, preamble=LAZY_PREAMBLE)
    assert output == [str(len(ALL)), "SourceFileLoader"]


def test_each_sdk_gets_its_native_error_when_all_imports_are_lazy():
    code = """
        import logging, io_bindings.guard
        logging.disable()
        from benchmarks.agents import CALLS, Bench
        from benchmarks.agents.sdks import SDKS
        from sse_machine.testing import Answer
        io_bindings.guard.install()
        for cell in SDKS:
            if not cell.is_async and not cell.streamed:
                with Bench(cell) as bench:
                    error = bench.run_response(Answer(tool_calls=CALLS, hit_token_limit=True)).error
                print(type(error).__name__, len(type(error).__bases__))
    """
    output = run_program(code, "-X", "lazy_imports=all", preamble=LAZY_PREAMBLE)
    assert set(output) == {"StreamRejected", "2"}


def test_an_unclosed_urllib_response_is_collected_silently():
    code = "import gc; io_bindings.guard.install(); send_request(); gc.collect()"
    assert run_program(code, preamble=PREAMBLE) == ["StreamRejected"]

"""Checks an installation without extras: it imports, and each optional feature names its extra."""

import pydoc
import subprocess
import sys
from pathlib import Path

import io_bindings
import sse_machine
from io_bindings import *  # noqa: F403
from io_bindings import Client, Ledger, LedgerError, Toolbox, guard, proxy, testing
from sse_machine.testing import Answer

for module in (sse_machine, io_bindings, guard, proxy, testing):
    assert "class " in pydoc.plain(pydoc.render_doc(module)), module

with (
    guard.install(),
    testing.Provider(Answer("Hi.")) as provider,
    Client(provider.base_url) as client,
):
    assert client.call({"model": "m", "messages": []}).text == "Hi."

for extra, use_feature in (
    ("toolbox", Toolbox),
    ("proxy", lambda: proxy.Proxy("http://127.0.0.1:9")),
    ("postgres", lambda: Ledger("postgresql://127.0.0.1:9/calls")),
    ("testing", lambda: testing.Provider(Answer("Hi."), tls=True)),
    ("testing", lambda: __import__("sse_machine.testing.strategies")),
):
    try:
        use_feature()
    except (ImportError, LedgerError) as error:
        assert f'pip install ".[{extra}]"' in str(error), error
    else:
        sys.exit(f"a feature of the extra {extra} works without it")

for arguments in (["proxy", "--upstream", "http://[::1]:9"], ["run", "--", "true"]):
    command = [Path(sys.executable).with_name("sse-machine"), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2 and 'pip install ".[proxy]"' in result.stderr, result.stderr

# The start-up hook of `run` is installed: it exits, since this directory is no run's.
variables = {"SSE_MACHINE_RUN": sys.prefix}
assert (
    subprocess.run([sys.executable, "-c", ""], env=variables, capture_output=True).returncode == 125
)

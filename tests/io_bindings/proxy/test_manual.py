"""Runs the examples of docs/proxy.md, with a provider on loopback in place of the real hosts."""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack

import pytest

from io_bindings.testing import Provider
from sse_machine.testing import Answer
from tests import programs
from tests.io_bindings.proxy import node_clients
from tests.io_bindings.proxy.support import MAIN, build_model_request, get_root_url
from tests.support import ROOT, skip_unless

PAGE = (ROOT / "docs/proxy.md").read_text("utf-8")
BLOCKS = re.findall(r"^```(\w*)\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)
THREE_LINES, AGENT, RUNS, OWN_SERVER = (code for _, code in BLOCKS)
ANSWER = Answer("On it.", tool_calls=[("delete_files", {"path": "/srv"})])


@pytest.fixture
def run_block(tmp_path, monkeypatch):
    """Runs a block's lines and returns their output. A server is left running until the end."""
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")

    def run_block(block):
        code = re.sub(r"https://api\.\w+\.com", get_root_url(provider), block)
        if block is OWN_SERVER:
            port = servers.enter_context(programs.reserve_port())
            command = [sys.executable, "-c", code.replace("8787", str(port))]
            servers.enter_context(programs.run_server(command, port, cwd=tmp_path))
            return f"http://127.0.0.1:{port}"
        start, *lines = code.replace("sse-machine ", f"{shlex.join(MAIN)} ").splitlines()
        url = servers.enter_context(programs.run_proxy(shlex.split(start), cwd=tmp_path))
        script = "\n".join(lines).replace("http://127.0.0.1:8787", url)
        return subprocess.check_output(["bash", "-ec", script], cwd=tmp_path, text=True)

    with Provider(ANSWER) as provider, ExitStack() as servers:
        yield run_block


def test_the_three_lines_guard_a_node_agent(run_block, tmp_path):
    skip_unless(node_clients.is_installed(), node_clients.WHAT)
    install, rest = THREE_LINES.split("\n", 1)
    assert install in (ROOT / "README.md").read_text("utf-8")
    (tmp_path / "agent.mjs").write_text(AGENT)
    (tmp_path / "node_modules").symlink_to(node_clients.INSTALLED / "node_modules")
    assert run_block(rest) == '{"path": "/srv"}\n'


def test_a_run_is_recorded(run_block):
    programs.find_program("curl")
    output = run_block(RUNS)
    assert "delete_files" in output and "released" in output


def test_it_runs_in_ones_own_server(run_block, http):
    assert http.post(**build_model_request(run_block(OWN_SERVER))).content == ANSWER.stream()


def test_the_page_names_the_versions_that_the_tests_pin():
    pins = (node_clients.SOURCES / "package.json").read_text()
    named = re.findall(r"^\| `(\S+)` (\d[\d.]+)", PAGE, re.MULTILINE)
    assert len(named) == len(node_clients.CLIENTS)
    assert [name for name, version in named if f'"{name}": "{version}.' not in pins] == []

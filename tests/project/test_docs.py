"""Runs each page's blocks in order, with providers on loopback in place of the real hosts."""

import ast
import dataclasses
import inspect
import os
import re
import subprocess
import sys
import tomllib
from contextlib import ExitStack

import pytest
from starlette.testclient import TestClient

from io_bindings import Client, Settings
from io_bindings.guard import install
from io_bindings.proxy import Proxy
from io_bindings.testing import Provider
from sse_machine import (
    BodyBoundary,
    Cause,
    Failure,
    Limits,
    Observation,
    Policy,
    Rule,
    State,
    Timeouts,
)
from sse_machine._downstream import states as downstream_states
from sse_machine._states import TRANSITIONS
from sse_machine._validator.descriptions import describe_missing_terminal_event
from sse_machine.testing import Answer, Turn
from tests.project import signatures, surface
from tests.support import ROOT

PATHS = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "benchmarks/RESULTS.md"]
PAGES = {path.stem: path for path in sorted(PATHS)}
# The diagrams have their own tests below. The others need a provider that fails, or other programs.
RUN_ELSEWHERE = ("architecture", "concepts", "guard", "recovery", "proxy", "operating")
COMMAND = """#!{python}
import pathlib
from io_bindings import _settings
_settings.SYSTEM_FILE = pathlib.Path({system_file!r})
from io_bindings._cli import main
main()
"""
# Stands in for the coding agent: one Messages call to the base URL that it is given.
AGENT = """#!{python}
import os, pathlib, anthropic
anthropic.Anthropic().messages.create(model="m", max_tokens=99, messages=[])
pathlib.Path("agent-base-url").write_text(os.environ["ANTHROPIC_BASE_URL"])
"""
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def extract_text(name):
    return PAGES[name].read_text("utf-8")


def blocks(name):
    return re.findall(r"^```(\w*)\n(.*?)^```$", extract_text(name), re.MULTILINE | re.DOTALL)


def model(request):
    """Calls the tool that the request declares, unless it has been given the result."""
    if b"report_colour" in request.content:
        return Answer(tool_calls=[("report_colour", {"colour": "blue"})])
    has_result = re.search(b"tool_call_id|tool_result|function_call_output", request.content)
    calls = [("delete_files", {"path": "/srv/tmp/cache"})] * ("tools" in request.body)
    return Answer("Done.") if has_result else Answer("On it.", tool_calls=calls)


def state_through_proxy(command):
    """The command serves until it is stopped, so it gets a free port and one call."""
    words = [*command.split(), "--listen", "127.0.0.1:0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as proxy:
        try:
            with Client(f"{proxy.stdout.readline().split()[-1]}/v1") as client:
                return client.call({"model": "m", "messages": []}).state
        finally:
            proxy.terminate()


@pytest.fixture
def run_page(monkeypatch, tmp_path, system_file, capsys):
    monkeypatch.chdir(tmp_path)
    command = tmp_path / "sse-machine"
    command.write_text(COMMAND.format(python=sys.executable, system_file=str(system_file)))
    command.chmod(0o755)
    (tmp_path / "claude").write_text(AGENT.format(python=sys.executable))
    (tmp_path / "claude").chmod(0o755)
    monkeypatch.setenv("HOME", str(tmp_path))
    directories = (str(tmp_path), os.path.dirname(sys.executable), os.environ["PATH"])
    monkeypatch.setenv("PATH", os.pathsep.join(directories))
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_AGENTS_DISABLE_TRACING"):
        monkeypatch.setenv(name, "true")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")

    def run_page(page_blocks, script=model):
        def never_done(request):
            return Turn(model(request), marker=False)

        namespace, outputs = {"__name__": "__main__"}, []
        with Provider(script) as usual, Provider(never_done, tls=True) as minimax:
            (tmp_path / "ca.pem").write_bytes(minimax.ca_pem)
            monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
            monkeypatch.setenv("OPENAI_BASE_URL", usual.base_url)
            monkeypatch.setenv("ANTHROPIC_BASE_URL", usual.base_url.removesuffix("/v1"))
            stand_ins = {
                "https://api.openai.com/v1": usual.base_url,
                "https://api.openai.com": usual.base_url.removesuffix("/v1"),
                "https://generativelanguage.googleapis.com/v1beta": usual.base_url,
                "https://api.minimaxi.com/v1": minimax.base_url,
                "/etc/sse-machine/settings.toml": str(system_file),
                "/etc/sse-machine": str(system_file.parent),
                "sudo ": "",
            }
            for language, written in page_blocks:
                code = re.sub("|".join(stand_ins), lambda found: stand_ins[found[0]], written)
                assert "https://api." not in code
                if language == "python":
                    exec(compile(code, "a block", "exec"), namespace)
                    outputs.append(capsys.readouterr().out)
                elif language == "text":
                    assert outputs[-1] == written
                elif language == "toml":
                    system_file.write_text(written)
                    assert Settings.load().contracts and not Settings.load().refused
                elif "scripts/run.py" in code:  # these set up the tests, so CI runs them instead
                    for line in code.splitlines():
                        assert line.partition("#")[0].strip() in (ROOT / ".ci/run").read_text()
                elif install_line := re.match(r'pip install "\.\[(\w+)\]"\n', code):
                    assert install_line[1] in EXTRAS  # the tests' environment has every extra
                    subprocess.run(["bash", "-ec", code[install_line.end() :]], check=True)
                    agent_url = (tmp_path / "agent-base-url").read_text()
                    assert not agent_url.startswith(os.environ["ANTHROPIC_BASE_URL"])
                elif code.startswith("sse-machine proxy"):
                    assert state_through_proxy(code) == "completed"
                else:
                    assert language == "sh"
                    subprocess.run(["bash", "-eo", "pipefail"], input=code.encode(), check=True)
        return outputs

    def install_until_the_test_ends(**options):
        return installed.enter_context(install(**options))

    monkeypatch.setattr("io_bindings.guard.install", install_until_the_test_ends)
    with ExitStack() as installed:
        yield run_page


@pytest.mark.parametrize("name", [n for n in PAGES if n not in RUN_ELSEWHERE and blocks(n)])
def test_the_examples_run_and_print_what_the_page_says(name, run_page):
    run_page(blocks(name))


def test_the_downstream_diagram_is_its_transition_table():
    rows = downstream_states.TRANSITIONS.items()
    arrows = [
        f"    {start} --> {end}: {action}" for start, row in rows for action, end in row.items()
    ]
    diagram = "\n".join(["stateDiagram-v2", "    [*] --> nothing", *arrows, ""])
    assert blocks("architecture") == [("mermaid", diagram)], f"replace the diagram with:\n{diagram}"


def test_the_diagram_is_the_transition_table():
    arrows = [f"    {start} --> {end}: {trigger}" for (start, trigger), end in TRANSITIONS.items()]
    diagram = "\n".join(["stateDiagram-v2", f"    [*] --> {State.AWAITING_RESPONSE}", *arrows, ""])
    assert blocks("concepts") == [("mermaid", diagram)], f"replace the diagram with:\n{diagram}"


def test_the_picture_is_the_demos_output():
    drawn = subprocess.check_output([sys.executable, ROOT / "scripts/draw_demo.py"], text=True)
    assert drawn == (ROOT / "docs/demo.svg").read_text("utf-8")
    assert "/srv</text>" in drawn and "REJECTED" in drawn


def test_the_readme_names_the_libraries_that_are_covered():
    tables = re.findall(
        r"(?s)<!-- table: \w+ -->.*?--- \|.*?\n(.*?)<!-- end", extract_text("guard")
    )
    names = re.findall(r"(?m)^\| (.+?)(?: [\d.]+| without aiohttp)? \|", "".join(tables))
    rows = re.findall(r"\| (?:\[The one line\]|The same).*?\| (.*) \|", extract_text("README"))
    assert set(re.split(", | and ", re.sub(r" \(.*?\)", "", ", ".join(rows)))) == set(names)


def test_the_readme_repeats_the_measured_counts():
    page, readme = extract_text("RESULTS"), extract_text("README")
    forms, ran, guarded = re.search(
        r"All, at their defaults \| (\S+) \| (\S+) \| \S+ \| \S+ \| (\S+)", page
    ).groups()
    unguarded, _, retried, *_ = re.findall(r"(?m)^\| (?:Unguarded|`install.*`) \| (\d+) ", page)
    assert f"Given {forms} malformed" in readme and f"call on {ran}." in readme and guarded == "0"
    assert f"finished {unguarded} of" in readme and f"it finished {retried}." in readme


def test_the_reference_names_everything():
    def fields(*kinds):
        return [field.name for kind in kinds for field in dataclasses.fields(kind)]

    for pages, names in {
        ("concepts",): State,
        ("troubleshooting", "options"): [*Failure, *Cause],
        ("evidence",): fields(Observation, BodyBoundary),
        ("options",): fields(Limits, Policy, Timeouts),
    }.items():
        text = "".join(map(extract_text, pages))
        assert [name for name in names if not re.search(rf"`{name}\b", text)] == []
    for command, options in surface.commands():
        flags = [each for each in options if each[0] == "-"]
        if command in ("run", "proxy"):
            documented = [re.findall(r"`(--[-a-z]+)`", row[2]) for row in read_option_rows()]
            assert sorted(flag for row in documented for flag in row) == sorted(flags)
            continue
        row = re.search(rf"^\| `{command}\b.*", extract_text("cli"), re.MULTILINE)[0]
        assert re.findall(r"`(--[-a-z]+)`", row) == flags


def test_the_table_of_rules_has_each_rule_that_is_not_named_as_a_failure():
    first_cells = re.findall(r"(?m)^\| (`[a-z].*?) \|", extract_text("evidence").split("## ")[1])
    documented = re.findall(r"`(\w+)`", "".join(first_cells))
    assert sorted(documented) == sorted({*map(str, Rule)} - {*map(str, Failure)})


def read_option_rows():
    table = extract_text("options").partition("\n## ")[0]
    return [line.split("|")[1:] for line in table.splitlines() if line.startswith("|")][2:]


@pytest.mark.parametrize(("letter", "entry_point"), {"C": Client, "G": install, "P": Proxy}.items())
def test_the_options_table_has_each_entry_points_parameters(letter, entry_point):
    cells = "".join(row[0] for row in read_option_rows() if letter in row[1])
    assert set(re.findall(r"`(\w+)`", cells)) == set(inspect.signature(entry_point).parameters)


def test_the_signatures_are_current():
    assert extract_text("signatures") == signatures.build_page(), signatures.__doc__


def list_source_strings():
    """Return each string literal of the source, except docstrings."""
    strings = []
    for path in ROOT.glob("src/**/*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        constants = (node for node in nodes if isinstance(node, ast.Constant))
        strings += [str(node.value) for node in constants if node not in docstrings]
    return strings


def test_each_message_in_troubleshooting_is_in_the_source():
    first_cells = re.findall(r"(?m)^\| (`.*?) \|", extract_text("troubleshooting"))
    messages = re.findall(r"`(.*?)`", "".join(first_cells))
    source = "\n".join([*list_source_strings(), describe_missing_terminal_event("[DONE]", True)])
    assert len(messages) > len(Failure)
    assert [message for message in messages if message not in source] == []


def test_the_gateway_example_forwards_retry_after():
    [code] = [code for _, code in blocks("embed") if "Starlette(" in code]
    exec(code, gateway := {})
    rate_limit = Turn(b"Slow down.", status=429, headers={"retry-after": "7"})
    with Provider(rate_limit) as provider, TestClient(gateway["app"]) as client:
        gateway["UPSTREAM"] = provider.base_url.removesuffix("/v1")
        body = {"model": "m", "messages": [], "stream": True}
        response = client.post("/v1/chat/completions", json=body)
        client.portal.call(gateway["http"].aclose)
    assert (response.status_code, response.headers["retry-after"]) == (429, "7")


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    prose = re.sub(r"(?s)```.*?```", "", extract_text(name))
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", prose):
        target = PAGES[name].parent / path if path else PAGES[name]
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [heading.replace(" ", "-") for heading in headings]

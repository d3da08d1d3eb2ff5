"""Runs the examples of the guard's two pages against a provider that fails."""

import re
from contextlib import ExitStack

import pytest

import io_bindings.guard
from benchmarks.agents import CALLS, coverage_table
from io_bindings.testing import Provider
from sse_machine import StreamRejected
from sse_machine.testing import Answer, Turn
from sse_machine.testing._request import find_results
from tests.support import ROOT

DELETE = Answer("On it.", tool_calls=CALLS[:1], piece_size=99)


def read_page(name):
    return (ROOT / "docs" / f"{name}.md").read_text("utf-8")


def extract_code_blocks(name):
    found = re.findall(r"^```(\w*)\n(.*?)^```$", read_page(name), re.MULTILINE | re.DOTALL)
    assert {language for language, _ in found} == {"python"}
    return [code for _, code in found]


GUARD, RECOVERY = extract_code_blocks("guard"), extract_code_blocks("recovery")


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs blocks in one namespace against a new provider, and returns what the last printed."""
    install, namespace = io_bindings.guard.install, {}

    def run(script, *codes):
        provider = exits.enter_context(Provider(script, unique_ids=True))
        root = provider.base_url.removesuffix("/v1")
        for name, value in {
            "OPENAI_BASE_URL": provider.base_url,
            "ANTHROPIC_BASE_URL": root,
            "AWS_ENDPOINT_URL": root,
            "AWS_DEFAULT_REGION": "us-east-1",
            **dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY"], "dummy"),
            **dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "dummy"),
        }.items():
            monkeypatch.setenv(name, value)
        for code in codes:
            capsys.readouterr()
            exec(compile(code, "a block", "exec"), namespace)
        return capsys.readouterr().out

    with ExitStack() as exits:
        monkeypatch.setattr("boto3.DEFAULT_SESSION", None)
        monkeypatch.setattr(
            io_bindings.guard, "install", lambda **options: exits.enter_context(install(**options))
        )
        yield run


def test_the_guards_examples_get_a_complete_call_and_no_truncated_one(run):
    limited = Answer(tool_calls=CALLS[:1], hit_token_limit=True)
    assert run(limited, GUARD[0]) == "rejected: truncated_by_provider\n"
    for code in GUARD:
        assert "/srv/tmp/cache" in run(DELETE, code)
    for code in GUARD[1:]:
        with pytest.raises(StreamRejected):
            run(limited, code)


@pytest.mark.parametrize(
    "code", RECOVERY[2:], ids=re.findall("^### (.*)", read_page("recovery"), re.M)
)
def test_a_job_whose_attempts_are_exhausted_continues_and_runs_each_tool_once(
    run, code, no_backoff
):
    steps = []

    def script(request):
        # Anthropic's runner keeps the conversation on the server, and sends only the last result.
        results = [result.content for result in find_results(request)]
        steps.append(step := [None, "deleted", "sent"].index(results[-1] if results else None))
        assert len(steps) < 9
        answer = Answer("On it.", tool_calls=CALLS[step : step + 1])
        return Turn(answer, cut_at_byte=-9) if step == 1 and steps.count(1) <= 3 else answer

    assert run(script, *RECOVERY[:2], code) == "deleting /srv/tmp/cache\nsending 1500\n"
    assert steps == [0, 1, 1, 1, 1, 2]


def test_the_table_of_what_is_covered_is_the_tests_own():
    table = f"<!-- table: covered -->\n\n{coverage_table()}\n\n<!-- end -->"
    assert table in read_page("guard"), f"replace the table with:\n{table}"

import subprocess
import sys

import pytest

from io_bindings.testing import Provider
from sse_machine.testing import Answer, Turn
from tests.support import ROOT

ANSWER = Answer("On it.", tool_calls=[("delete_files", {"path": "/srv/tmp/cache"})])
each_example = pytest.mark.parametrize(
    "path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem
)


def run(path, turn):
    with Provider(turn, Answer("Done.")) as provider:
        command = [sys.executable, path, provider.base_url, "m"]
        return subprocess.run(
            command, capture_output=True, text=True, check=False
        ), provider.requests


@each_example
def test_a_complete_call_runs(path):
    result, requests = run(path, Turn(ANSWER, gzip=True))
    assert result.returncode == 0 and "[would delete '/srv/tmp/cache']" in result.stdout
    if path.stem.startswith("agent"):
        assert requests[1].body["messages"][-1]["content"] == "deleted"


@each_example
@pytest.mark.parametrize("ending", ["clean", "dirty"])
def test_a_truncated_call_does_not(path, ending):
    result, requests = run(path, Turn(ANSWER, cut_at_event=5, ending=ending))
    assert (result.returncode, len(requests), "would delete" in result.stdout) == (1, 1, False)
    assert result.stderr.startswith("No tool was run")

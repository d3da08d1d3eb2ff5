"""The fuzzer finds a nested fault by coverage, and its targets pass on their seeds."""

import json
import re

import pytest

from tests.fuzzing import fuzzer as fuzzer_module
from tests.fuzzing.fuzzer import Fuzzer, InputTimeout
from tests.fuzzing.targets import TARGETS

SEED = b'{"a": "x", "b": "x", "c": "x", "d": "x"}\nunused\n'
THIS_FILE = re.compile(re.escape(__file__))


def raise_on_four_containers(data):
    try:
        fields = json.loads(data.partition(b"\n")[0])
        a, b, c, d = (type(fields[key]) for key in "abcd")
    except ValueError, KeyError, TypeError, RecursionError:
        return
    if a is list and b is dict and c is list and d is dict:
        raise LookupError


def run_fuzzer(target, directory, max_executions):
    fuzzer = Fuzzer(target, directory, guided_path=THIS_FILE)
    fuzzer.run([SEED], seconds=600, max_executions=max_executions)
    return fuzzer


def test_a_fault_behind_four_conditions_is_found_minimized_and_saved(tmp_path):
    fuzzer = run_fuzzer(raise_on_four_containers, tmp_path, 10_000)
    (saved,) = tmp_path.glob("failure-*")
    assert [saved.read_bytes()] == list(fuzzer.failures.values())
    assert len(saved.read_bytes().splitlines()) == 1
    assert fuzzer.execution_count == 10_000
    assert run_fuzzer(raise_on_four_containers, tmp_path, 0).failures


def test_an_endless_loop_is_a_failure(tmp_path, monkeypatch):
    def loop_forever(data):
        while True:
            pass

    monkeypatch.setattr(fuzzer_module, "_MAX_INPUT_CPU_SECONDS", 0.01)
    assert run_fuzzer(loop_forever, tmp_path, 0).failures == {InputTimeout: SEED}


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_passes_on_its_seeds(name):
    target, build_seeds = TARGETS[name]
    seeds = build_seeds()
    assert seeds
    for seed in seeds:
        target(seed)

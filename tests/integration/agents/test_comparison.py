"""The rules by which the longer check fails. These tests need no agent."""

from dataclasses import replace

import pytest

from tests.integration.agents.comparison import CASES, Case, list_violations
from tests.integration.agents.harness import Outcome
from tests.integration.agents.scenarios import SCENARIOS

DONE = Outcome(True, False, request_count=3, exit_status=0, output="")
ERROR = replace(DONE, is_finished=False, exit_status=1)
SILENT = replace(ERROR, exit_status=0)
RETRIED = Case("always", ("--retries", "4"))


@pytest.mark.parametrize(
    ("case", "direct", "proxied", "expected_count"),
    [
        (Case("overloaded"), DONE, DONE, 0),
        (Case("overloaded"), DONE, ERROR, 1),
        (Case("overloaded"), ERROR, ERROR, 0),
        (Case("overloaded"), ERROR, SILENT, 1),
        (Case("overloaded"), SILENT, SILENT, 0),
        (Case("overloaded"), ERROR, replace(ERROR, exit_status=None), 1),
        (Case("between"), DONE, replace(DONE, has_run_malformed_call=True), 1),
        (Case("between", must_finish=True), ERROR, ERROR, 1),
        (Case("token-limit", may_stop=True), DONE, ERROR, 0),
        (Case("token-limit", may_stop=True), DONE, SILENT, 1),
        (Case("always"), ERROR, ERROR, 0),
        (Case("always"), ERROR, replace(ERROR, request_count=4), 1),
        (RETRIED, ERROR, replace(ERROR, request_count=5), 0),
        (RETRIED, ERROR, replace(ERROR, request_count=6), 1),
    ],
)
def test_each_worse_outcome_is_a_violation(case, direct, proxied, expected_count):
    assert len(list_violations(case, direct, proxied)) == expected_count


def test_each_scenario_has_a_case():
    assert {case.scenario_name for case in CASES} == set(SCENARIOS)

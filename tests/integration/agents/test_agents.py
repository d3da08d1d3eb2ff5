"""A few scenarios for each real coding agent. `python -m tests.integration.agents` runs all."""

from dataclasses import replace

import pytest

from sse_machine.testing import Turn
from tests.integration.agents.agents import AGENTS
from tests.integration.agents.comparison import Case, list_violations
from tests.integration.agents.harness import run_isolated
from tests.integration.agents.scenarios import SCENARIOS, Scenario
from tests.support import skip_unless


def get_installed_agent(name):
    skip_unless(
        AGENTS[name].find_executable(), f"the agent {name} (tests/integration/agents/install)"
    )
    return AGENTS[name]


@pytest.mark.parametrize("scenario_name", ["between", "inside-no-text"])
@pytest.mark.parametrize("agent_name", AGENTS)
def test_an_agent_finishes_its_job_after_a_truncation(agent_name, scenario_name):
    outcome = run_isolated(get_installed_agent(agent_name), SCENARIOS[scenario_name], ())
    assert outcome.is_finished and not outcome.has_run_malformed_call, outcome.output
    assert outcome.request_count == 3  # the truncated response, its retry and the final text


def announce_calls_and_send_none(answer, dialect):
    """The response ends properly, so the socket stays open."""
    return Turn({form.name: form.body for form in answer.damaged(dialect)}["announced calls lost"])


@pytest.mark.parametrize(
    "build_turn", [SCENARIOS["between"].build_turn, announce_calls_and_send_none]
)
def test_codex_recovers_by_itself_on_a_websocket(build_turn):
    scenario = Scenario("On a WebSocket", build_turn, uses_websocket=True)
    outcome = run_isolated(get_installed_agent("codex"), scenario, ())
    assert outcome.is_finished and not outcome.has_run_malformed_call, outcome.output
    assert outcome.request_count == outcome.websocket_request_count == 3


def test_with_retries_codex_stays_on_http():
    scenario = replace(SCENARIOS["between-no-text"], uses_websocket=True)
    outcome = run_isolated(get_installed_agent("codex"), scenario, ("--retries", "1"))
    assert outcome.is_finished and outcome.websocket_request_count == 0, outcome.output


def test_without_the_proxy_an_agent_runs_part_of_a_batch():
    """The control for the test above: the harness detects the fault that the proxy prevents."""
    outcome = run_isolated(get_installed_agent("codex"), SCENARIOS["between"], None)
    assert outcome.has_run_malformed_call, outcome.output


def test_the_retries_of_the_proxy_and_of_an_agent_do_not_multiply():
    agent, case = get_installed_agent("codex"), Case("always", ("--retries", "2", "--hold", "all"))
    direct = run_isolated(agent, case.scenario, None)
    proxied = run_isolated(agent, case.scenario, case.proxy_flags, timeout_seconds=30)
    assert list_violations(case, direct, proxied) == [], proxied.output

"""Runs each coding agent on each scenario, behind the proxy and without it.

Exits with status 1 if an agent does worse behind the proxy.
"""

import argparse
import re
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import repeat

from tests.integration.agents.agents import AGENTS, INSTALLED, SOURCES
from tests.integration.agents.comparison import CASES, list_violations
from tests.integration.agents.harness import run_isolated
from tests.integration.agents.scenarios import SCENARIOS

PAGE = SOURCES.parents[2] / "docs" / "agents.md"
TABLE = re.compile(r"(?<=<!-- table: agents -->\n).*(?=<!-- end -->)", re.DOTALL)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", action="append", choices=AGENTS, help="repeatable")
    parser.add_argument("--scenario", action="append", choices=SCENARIOS, help="repeatable")
    parser.add_argument("--proxy-flags", type=shlex.split, help="replace each case's flags")
    parser.add_argument("--write", action="store_true", help=f"update the table in {PAGE.name}")
    options = parser.parse_args()
    if options.write and (options.agent or options.scenario or options.proxy_flags is not None):
        parser.error("--write replaces the whole table, so it takes no other option")
    if missing := [name for name in options.agent or AGENTS if not AGENTS[name].find_executable()]:
        parser.error(f"not in {INSTALLED}: {', '.join(missing)}. Run {SOURCES / 'install'}")
    return options


def select_cases(scenario_names, proxy_flags):
    cases = [case for case in CASES if case.scenario_name in (scenario_names or SCENARIOS)]
    if proxy_flags is None:
        return cases
    return [replace(case, proxy_flags=tuple(proxy_flags)) for case in cases if not case.proxy_flags]


def format_outcome(outcome):
    if outcome.is_finished:
        result = "done"
    else:
        result = {None: "timeout", 0: "silent"}.get(outcome.exit_status, "error")
    return f"{result} {outcome.request_count}{' **unsafe**' * outcome.has_run_malformed_call}"


def format_case(case):
    flags = f", `{' '.join(case.proxy_flags)}`" if case.proxy_flags else ""
    return case.scenario.title + flags


def format_table(cells):
    titles = [f"{agent.title} {agent.read_version()}" for agent in AGENTS.values()]
    rows = [["Scenario", *titles], ["---"] * (1 + len(titles))]
    rows += [[format_case(case), *(cells[name, case] for name in AGENTS)] for case in CASES]
    rows[2:] = [row for row in rows[2:] if any("→" in cell for cell in row)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def run_cases(name, cases):
    """Return the cell and the violations of each case."""
    agent, direct_outcomes, results = AGENTS[name], {}, {}
    for case in cases:
        if case.scenario not in direct_outcomes:
            direct_outcomes[case.scenario] = run_isolated(agent, case.scenario, None)
        direct = direct_outcomes[case.scenario]
        proxied = run_isolated(agent, case.scenario, case.proxy_flags)
        cell = " → ".join(dict.fromkeys(map(format_outcome, (direct, proxied))))
        report = f"{agent.title}: {format_case(case)}: {cell}"
        if violations := list_violations(case, direct, proxied):
            report += f"\n  FAILED: {'; '.join(violations)}\n  {proxied.output[-400:]!r}"
        print(report, flush=True)
        results[name, case] = cell, violations
    return results


def main():
    options, results = parse_options(), {}
    cases = select_cases(options.scenario, options.proxy_flags)
    with ThreadPoolExecutor(len(AGENTS)) as pool:  # the agents mostly wait for their own backoff
        for each in pool.map(run_cases, options.agent or AGENTS, repeat(cases)):
            results |= each
    cells = {key: cell for key, (cell, _) in results.items()}
    violation_count = sum(bool(violations) for _, violations in results.values())
    if options.write:
        PAGE.write_text(TABLE.sub(lambda _: format_table(cells), PAGE.read_text()))
    print(f"{violation_count} of {len(cells)} cases failed")
    return 1 if violation_count else 0


if __name__ == "__main__":
    sys.exit(main())

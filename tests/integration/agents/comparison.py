"""Compares an agent's outcome behind the proxy with its outcome without the proxy."""

from dataclasses import dataclass

from tests.integration.agents.scenarios import SCENARIOS


@dataclass(frozen=True)
class Case:
    scenario_name: str
    proxy_flags: tuple[str, ...] = ()
    must_finish: bool = False  # even if the agent does not finish without the proxy
    may_stop: bool = False  # even if the agent finishes without the proxy

    @property
    def scenario(self):
        return SCENARIOS[self.scenario_name]

    @property
    def attempt_count(self):
        """The most requests that the proxy makes for one of the agent's."""
        flags = self.proxy_flags
        return 1 + int(flags[flags.index("--retries") + 1]) if "--retries" in flags else 1


_RETRIES = ("--retries", "2", "--hold", "all")
_CONTINUE = ("--retries", "2", "--continue-text", "--correct")

CASES = [
    Case("valid", must_finish=True),
    Case("before", must_finish=True),
    Case("inside", must_finish=True),
    Case("between", must_finish=True),
    Case("before-no-text", must_finish=True),
    Case("inside-no-text", must_finish=True),
    Case("between-no-text", must_finish=True),
    Case("dropped", must_finish=True),
    Case("token-limit", may_stop=True),  # the rejection is permanent without --correct
    Case("token-limit", (*_RETRIES, "--correct")),
    Case("token-limit", _CONTINUE, must_finish=True),
    Case("inside", _CONTINUE, must_finish=True),
    Case("always"),
    Case("always-no-text"),
    Case("always", _RETRIES),
    Case("always", _CONTINUE),
    Case("overloaded"),
    Case("rate-limit"),
    Case("context-length"),
]


def list_violations(case, direct, proxied):
    """Return each way in which the `proxied` outcome is wrong, or worse than the `direct` one."""
    violations = []
    if proxied.has_run_malformed_call:
        violations.append("a call from a malformed response ran")
    is_finish_expected = case.must_finish or (direct.is_finished and not case.may_stop)
    if is_finish_expected and not proxied.is_finished:
        violations.append("the job was not finished")
    if proxied.exit_status is None and direct.exit_status is not None:
        violations.append("the agent timed out")
    if proxied.is_silent_failure and not direct.is_silent_failure:
        violations.append("the agent exited with status 0, and the job was not finished")
    limit = max(case.attempt_count, direct.request_count)
    if case.scenario.is_persistent and proxied.request_count > limit:
        violations.append(f"request_count is {proxied.request_count}, above the limit of {limit}")
    return violations

"""Deterministic simulation: the real code, validated by what the model is known to have meant.

A seed decides the dialect, the response, its faults and how reads are split. The invariants are
checked against the scenario alone, so they do not depend on the validator.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..._downstream.states import TRANSITIONS
from ..._validator.verdict import Verdict
from .background import BackgroundScenario
from .base import Invariants, Outcome, Scenario
from .continuation import ContinuationScenario
from .delivery import DeliveryScenario
from .drivers import run_client, run_guard, run_machine, run_proxy, run_relay
from .fault_invariants import check_invariants
from .faults import FaultScenario
from .seeded import SeededRandom
from .socket import SocketRun, check_socket

_SOCKET_SEED_INTERVAL = 16
_DRIVERS = {
    "client": run_client,
    "proxy": run_proxy,
    "guard": run_guard,
    "relay": run_relay,
    "machine": run_machine,
}
# Each kind of scenario with its invariants, as often as it is to be drawn.
_SCENARIOS: list[
    tuple[Callable[[SeededRandom], Scenario], Callable[[Any, Outcome], Invariants]]
] = [
    *[(FaultScenario, check_invariants)] * 10,
    *[(ContinuationScenario, ContinuationScenario.check)] * 3,
    *[(DeliveryScenario, DeliveryScenario.check)] * 2,
    (BackgroundScenario, BackgroundScenario.check),
]


@dataclass(frozen=True)
class Simulation:
    """One run. `violations` lists the violated invariants; `verdict` is `None` after a crash."""

    seed: int
    scenario: str
    verdict: Verdict | None
    violations: tuple[str, ...]


def simulate(seed: int) -> Simulation:
    """Make a call and its faults from the seed, run it with no socket, and check the outcome."""
    random = SeededRandom(seed)
    if seed % _SOCKET_SEED_INTERVAL == _SOCKET_SEED_INTERVAL - 1:
        return _simulate_socket(seed, SocketRun(random))
    build_scenario, check = random.pick(_SCENARIOS)
    scenario = build_scenario(random)
    try:
        outcome = _DRIVERS[scenario.driver](scenario, random)
    except Exception as error:
        return Simulation(seed, str(scenario), None, (f"it raised {type(error).__name__}",))
    invariants = [*check(scenario, outcome), *_check_termination(outcome)]
    violations = tuple(violation for violation, is_absent in invariants if not is_absent)
    return Simulation(seed, str(scenario), outcome.verdicts[-1], violations)


def _simulate_socket(seed: int, run: SocketRun) -> Simulation:
    try:
        run.run()
    except Exception as error:
        return Simulation(seed, str(run), None, (f"it raised {type(error).__name__}",))
    violations = tuple(violation for violation, is_absent in check_socket(run) if not is_absent)
    return Simulation(seed, str(run), next(iter(run.exchanges[-1].verdicts), None), violations)


def _check_termination(outcome: Outcome) -> Invariants:
    yield "there was a second verdict", not outcome.extra_verdicts
    yield "a connection is open", not outcome.open_links
    state = outcome.delivery and outcome.delivery.state
    yield "the call ended in a state that is not final", state not in TRANSITIONS

"""Runs parsers in turn, checks what each returns, and keeps each one's CPU time."""

import gc
import math
import platform
import statistics
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

ROWS_HEAD = (
    "| Ours | Beside | Our µs | Their µs | Times as fast (quartiles) |\n"
    "| --- | --- | ---: | ---: | --- |"
)
MEASURES_HEAD = "| Measure | Result |\n| --- | ---: |"
# The command itself, which then says how many KiB it took. getrusage would count the parent's.
_MAIN = """
import atexit, sys
from io_bindings._cli import main
peak = lambda: open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]
atexit.register(lambda: print(peak(), file=sys.stderr))
main()"""
COMMAND_WITH_PEAK = (sys.executable, "-c", _MAIN)


@dataclass(frozen=True)
class Row:
    """`ours` and `theirs` are microseconds of CPU an event, one for each round."""

    subject: str
    peer: str
    ours: list[float]
    theirs: list[float]

    @property
    def ratios(self) -> list[float]:
        return [theirs / ours for ours, theirs in zip(self.ours, self.theirs, strict=True)]

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)

    def __str__(self) -> str:
        low, _, high = statistics.quantiles(self.ratios, method="inclusive")
        times = [f"{statistics.median(each):,.1f}" for each in (self.ours, self.theirs)]
        ratio = f"{self.ratio:.2f} ({low:.2f} to {high:.2f})"
        return f"| {' | '.join([self.subject, self.peer, *times, ratio])} |"


def measured(name: str, result: float, unit: str) -> str:
    """A line of a table that has no peer. A result without a unit is a count."""
    return f"| {name} | {f'{result:,.2f} {unit}' if unit else f'{result:,}'} |"


def compare(
    subject: str,
    ours: Callable[[], object],
    peers: dict[str, Callable[[], object]],
    *,
    expected: object,
    events: int,
    rounds: int,
) -> list[Row]:
    """The first round only warms up. The order rotates, so no parser always goes first."""
    candidates = [("", ours), *peers.items()]
    times: dict[str, list[float]] = {name: [] for name, _ in candidates}
    for number in range(rounds + 1):
        offset = number % len(candidates)
        for name, candidate in candidates[offset:] + candidates[:offset]:
            gc.collect()
            started = time.process_time()
            output = candidate()
            times[name].append((time.process_time() - started) / events * 1e6)
            if output != expected:
                sys.exit(f"{name or 'sse-machine'} read the wrong output in: {subject}")
        if not number:
            gc.freeze()  # the SDKs' many objects would slow every collection, for every parser
    return [Row(subject, name, times[""][1:], times[name][1:]) for name in peers]


def growth(small: Callable[[], object], large: Callable[[], object]) -> float:
    """How many times as long `large` takes, which has ten times the input. The two alternate for
    equal spans of time, since the machine's speed drifts, and each one's minimum time counts."""
    minimum = [math.inf, math.inf]
    for _ in range(7):
        for side, works in enumerate(([small] * 10, [large])):
            started = time.process_time()
            for work in works:
                work()
            minimum[side] = min(minimum[side], (time.process_time() - started) / len(works))
    return minimum[1] / minimum[0]


def memory_growth(small: Callable[[], object], large: Callable[[], object]) -> float:
    """How many times as much memory `large` takes at its peak."""
    peaks = []
    for work in (small, large):
        tracemalloc.start()
        work()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    return peaks[1] / peaks[0]


@contextmanager
def server(module: str, *arguments: str) -> Iterator[str]:
    """Start a module in another process. It prints its address, and runs until its input closes."""
    command = [sys.executable, "-m", module, *arguments]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        yield child.stdout.readline().strip()


def setting(*packages: str) -> str:
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    cpus = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    hardware = f"{len(cpus)} cores of {cpus[0]}" if cpus else platform.machine()
    installed = [each for name in packages for each in distributions(name=name)]
    versions = "".join(f", {each.name} {each.version}" for each in installed)
    return f"{hardware}, {platform.system()}, Python {platform.python_version()}{versions}"

"""`sse-machine fuzz`: runs the simulation for a range of seeds, on every core."""

import gc
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Annotated

import typer
from rich.progress import track

from sse_machine.testing import simulate

from .terminal import console, print_line

_BATCH_SIZE = 1000  # seeds for one process at a time


def fuzz(
    seed: Annotated[int, typer.Option(help="The first seed.")] = 0,
    runs: Annotated[int, typer.Option(min=1, help="How many seeds to try.")] = 1000,
) -> None:
    """Run the deterministic simulation. Prints the seed of any failure, and then exits 1."""
    seeds = range(seed, seed + runs)
    batches = [seeds[start : start + _BATCH_SIZE] for start in range(0, runs, _BATCH_SIZE)]
    failed = released = 0
    progress = track(_run_all(batches), "Simulating", len(batches), console=console(stderr=True))
    for batch_released, failures in progress:
        released, failed = released + batch_released, failed + len(failures)
        for failure in failures:
            print_line(failure, "red")
    print_line(f"{runs:,} runs from seed {seed}: {released:,} released, {failed:,} failed")
    raise typer.Exit(1 if failed else 0)


def _run_all(batches: list[range]) -> Iterator[tuple[int, list[str]]]:
    if len(batches) == 1:
        yield _run_batch(batches[0])
        return
    # The progress bar has a thread, and a process with threads must not fork.
    with ProcessPoolExecutor(mp_context=get_context("spawn"), initializer=gc.freeze) as pool:
        yield from pool.map(_run_batch, batches)


def _run_batch(seeds: range) -> tuple[int, list[str]]:
    released, failures = 0, []
    for run in map(simulate, seeds):
        released += bool(run.verdict and run.verdict.tool_calls)
        if run.violations:
            failures.append(f"seed {run.seed} ({run.scenario}): {'; '.join(run.violations)}")
    return released, failures

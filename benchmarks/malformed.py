"""What each library does with every malformed form of a two-call response, unguarded and guarded.

python -m benchmarks.malformed [--piece-size N] [--quick]
"""

import argparse
import logging
import multiprocessing
import platform
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from importlib.metadata import version

from io_bindings.guard import install
from sse_machine.testing import Answer, Turn

from .agents import CALLS, CELLS, STRICT_FRAMEWORKS, Bench, Cell, find_cell
from .agents.bench import only_loopback

PACKAGES = """openai anthropic google-genai ollama cohere boto3 aiobotocore
    pydantic-ai-slim langchain openai-agents litellm"""
PIECE_SIZE = 8
COLUMNS = (
    "Malformed forms",
    "Unguarded: any call",
    "Unguarded: wrong",
    "Unguarded: no error",
    "Guarded: any call",
    "Guarded: no error",
    "Truncations",
    "Recovered",
)
_AT_ONCE = {"retry-after-ms": "0"}


def sweep(cell: Cell, piece_size: int) -> Counter:
    """One cell's counts, by column."""
    answer = Answer("On it.", tool_calls=CALLS, piece_size=piece_size)
    other = replace(
        answer, text="Wiping all.", tool_calls=[("delete_files", {"path": "/"})], id="x"
    )
    turns = [Turn(form.body) for form in cell.damaged(answer)]
    truncations = [form.body for form in cell.damaged(other) if form.name.startswith("cut")]
    logging.disable(logging.CRITICAL)  # the libraries log every failure that they get
    with only_loopback(), warnings.catch_warnings(), Bench(cell) as bench:
        warnings.simplefilter("ignore")
        valid = bench.run_response(answer)
        if valid.error or not valid.is_right:
            raise RuntimeError(f"{cell} fails on the valid response") from valid.error
        bare = [bench.run_response(turn) for turn in turns]
        with install(contracts=()):
            guarded = [bench.run_response(turn) for turn in turns]
        with install(contracts=(), retries=1, hold="all"):
            retried = [
                bench.run_response(Turn(truncation, headers=_AT_ONCE), answer)
                for truncation in truncations
            ]
    logging.disable(logging.NOTSET)
    counts = (
        len(turns),
        sum(bool(each.calls) for each in bare),
        sum(each.is_wrong for each in bare),
        sum(not each.error for each in bare),
        sum(bool(each.calls) for each in guarded),
        sum(not each.error for each in guarded),
        len(truncations),
        sum(each.is_right and not each.error and each.text == valid.text for each in retried),
    )
    return Counter(dict(zip(COLUMNS, counts, strict=True)))


def table(share: float, piece_size: int = PIECE_SIZE) -> Iterator[str]:
    """A row sums a library's APIs and modes."""
    if share < 1:
        cells = [find_cell("openai", mode) for mode in ("async stream", "sync whole")]
        results = [sweep(cell, piece_size=99) for cell in cells]
    else:
        cells = [*CELLS, *STRICT_FRAMEWORKS]
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            results = list(pool.map(partial(sweep, piece_size=piece_size), cells))
    rows, total = defaultdict(Counter), Counter()
    for cell, counts in zip(cells, results, strict=True):
        rows[cell.library] += counts
        total += counts if cell in CELLS else Counter()
    yield f"| Library | {' | '.join(COLUMNS)} |"
    yield "| --- |" + " ---: |" * len(COLUMNS)
    for label, counts in [*rows.items(), ("All, at their defaults", total)]:
        yield f"| {' | '.join([label, *(f'{counts[name]:,}' for name in COLUMNS)])} |"
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES.split())
    yield f"\nWith {versions} and Python {platform.python_version()}."
    if (
        total["Guarded: any call"]
        or total["Guarded: no error"]
        or total["Recovered"] < total["Truncations"]
    ):
        raise SystemExit("the guard forwarded a malformed response, or a retry did not recover")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--piece-size", type=int, default=PIECE_SIZE, help="characters a fragment")
    parser.add_argument("--quick", action="store_true", help="only see that it runs")
    arguments = parser.parse_args()
    for line in table(0 if arguments.quick else 1, arguments.piece_size):
        print(line)

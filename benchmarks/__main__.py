"""Measures sse-machine beside its peers, and prints one Markdown table for each section."""

import argparse
import os
import platform
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from sse_machine import __version__

from . import chart, harness, page

# Each section's parts, as "module.function".
# These functions take the number of rounds, and yield `harness.Row`s.
_COMPARISONS = {
    "realistic": (31, ["realistic.machine_rows"]),
    "calls": (7, ["realistic.client_rows"]),
    "short": (31, ["short_calls.rows"]),
    "http1": (15, ["live.http1_rows"]),
    "http2": (15, ["live.http2_rows"]),
    "machine": (31, ["parsing.machine_rows"]),
    "dialects": (7, ["bedrock.rows", "gemini_ollama.rows", "interactions_cohere.rows"]),
    "decoder": (31, ["parsing.decoder_rows"]),
}
# These take the share of their full size to run, and yield lines made by `harness.measured`.
_MEASURES = {
    "growth": [
        "growth.rows",
        "bedrock.growth_rows",
        "gemini_ollama.growth_rows",
        "interactions_cohere.growth_rows",
        "replay.rows",
    ],
    "load": ["load.rows", "live.gzip_rows"],
    "ledger": ["ledger.rows"],
    "guard": ["guard_cost.rows", "startup.rows", "run_startup.rows"],
}
# These take that share too, and yield every line of their own Markdown, with its header.
_TABLES = {
    "malformed": ["malformed.table"],
    "recovery": ["recovery.table"],
    "proxy": ["proxy.table"],
    "websocket": ["websocket.table"],
}

_CHARTED = {"calls": "Calls over loopback", "realistic": "The machine alone"}
_PACKAGES = """h11 h2 msgspec httpx httpx-sse httpx2 httpr aiohttp trio
    openai anthropic botocore google-genai ollama cohere"""
_PAGE = Path(__file__).parent / "RESULTS.md"
_CHART = Path(__file__).parent.parent / "docs" / "performance.svg"
_QUICK_SHARE = 0.02


def _lines(section: str, is_quick: bool) -> Iterator[harness.Row | str]:
    size = _QUICK_SHARE if is_quick else 1
    if section in _COMPARISONS:
        rounds, parts = _COMPARISONS[section]
        size = 2 if is_quick else rounds
        yield harness.ROWS_HEAD
    elif section in _MEASURES:
        parts = _MEASURES[section]
        yield harness.MEASURES_HEAD
    else:
        parts = _TABLES[section]
    for part in parts:
        module, function = part.rsplit(".", 1)
        yield from getattr(import_module(f".{module}", __package__), function)(size)


def _run(section: str, is_quick: bool) -> list[harness.Row | str]:
    print(f"\n## {section}\n")
    started, lines = os.times(), []
    for line in _lines(section, is_quick):
        lines.append(line)
        print(line, flush=True)
    *cpu, wall = (now - before for now, before in zip(os.times(), started, strict=True))
    print(f"({section} took {wall:.0f} s, and {sum(cpu):.1f} s of CPU)", file=sys.stderr)
    return lines


def _parse_arguments() -> argparse.Namespace:
    known = [*_COMPARISONS, *_MEASURES, *_TABLES]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(known)}; by default, all")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--write",
        action="store_true",
        help=f"rewrite these sections of {_PAGE.name}, and the chart if all of its rows ran",
    )
    mode.add_argument(
        "--quick",
        action="store_true",
        help="only check that everything runs",
    )
    mode.add_argument(
        "--recordings",
        type=Path,
        metavar="DIRECTORY",
        help="only measure the machine on the response bodies in this directory's *.sse files",
    )
    arguments = parser.parse_args()
    arguments.sections = arguments.sections or known
    if unknown := set(arguments.sections) - set(known):
        parser.error(f"no such section: {', '.join(unknown)}")
    return arguments


def main() -> None:
    arguments = _parse_arguments()
    # An installed package has its bytecode, so no process that we start should have to compile.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if arguments.quick:
        os.environ["SSE_MACHINE_QUICK_BENCHMARKS"] = "1"  # before the streams are imported

    def save(name: str, text: str) -> None:
        # Made even when it is not kept, so that a quick run finds a section that has no marker.
        updated = page.with_table(_PAGE.read_text(encoding="utf-8"), name, text)
        if arguments.write:
            _PAGE.write_text(updated, encoding="utf-8")

    setting = f"Measured on {harness.setting(*_PACKAGES.split())}."
    print(setting)
    if arguments.recordings:
        from .realistic import recorded_rows

        print(harness.ROWS_HEAD, *recorded_rows(arguments.recordings, rounds=15), sep="\n")
        return
    caption = f"Measured on release {__version__}, on Python {platform.python_version()}."
    results = {}
    for section in arguments.sections:  # each is saved at once, so a failure loses only its own
        results[section] = _run(section, arguments.quick)
        save(section, "\n".join([caption, "", *map(str, results[section])]))
        if _CHARTED.keys() <= results.keys() and section in _CHARTED:
            save("setting", setting)
            drawing = chart.draw({title: results[name][1:] for name, title in _CHARTED.items()})
            if arguments.write:
                _CHART.write_text(drawing, encoding="utf-8")


if __name__ == "__main__":
    main()

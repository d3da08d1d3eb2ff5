"""One small agent, written for each library that the guard covers, and a bench to run it on.

`CELLS` is the table of what is covered. The tests, the benchmarks and the manual all take it from
here. Importing this package also keeps the libraries from calling any host but the bench's own.
"""

import os
from collections import defaultdict

from .bench import CALLS, MODES, Bench, Cell, Outcome
from .frameworks import FRAMEWORKS, STRICT_FRAMEWORKS
from .sdks import SDKS

__all__ = [
    "CALLS",
    "CELLS",
    "STRICT_FRAMEWORKS",
    "Bench",
    "Cell",
    "Outcome",
    "coverage_table",
    "find_cell",
]

CELLS = [*SDKS, *FRAMEWORKS]

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="true",
    LITELLM_MODE="PRODUCTION",  # or it would read a .env file
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    LITELLM_LOCAL_AUTOROUTER_PRESETS="True",
    LITELLM_LOCAL_BLOG_POSTS="True",
)


def find_cell(library: str, mode: str, api: str | None = None) -> Cell:
    """Without `api`, it is the library's first."""
    matching_cells = (cell for cell in CELLS if (cell.library, cell.mode) == (library, mode))
    return next(cell for cell in matching_cells if api in (None, cell.api))


def coverage_table() -> str:
    """The manual's table of what is covered."""
    apis = defaultdict(list)
    for cell in CELLS:
        apis[cell.library, cell.mode].append(cell.api)
    titles = [
        f"{'Async' if is_async else 'Sync'} {'' if streams else 'non-'}streaming"
        for is_async, streams in MODES.values()
    ]
    lines = ["| Library | APIs | " + " | ".join(titles) + " |"]
    lines.append("| --- | --- |" + " :-: |" * len(MODES))
    for library in dict.fromkeys(cell.library for cell in CELLS):
        by_mode = [apis[library, mode] for mode in MODES]
        [names] = {", ".join(each) for each in by_mode if each}  # no mode may lack one of them
        marks = " | ".join("yes" if each else "-" for each in by_mode)
        lines.append(f"| {library} | {names} | {marks} |")
    return "\n".join(lines)

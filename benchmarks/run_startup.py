"""The delay that `sse-machine run` adds before its command starts, and the start-up hook's cost.

The command prints the time at which it began. Each figure is a minimum, with cached bytecode.
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from pathlib import Path

from .harness import measured

_RUN = [sys.executable, "-c", "from io_bindings._cli import main; main()", "run", "--"]
_PRINT_TIME = [sys.executable, "-IS", "-c", "import time; print(time.time())"]
_HOOK_FILE = Path(__file__).parents[1] / "src" / "sse_machine_run.pth"
_ROUND_COUNT = 15


def _measure_delay(command: list[str], cache_directory: str) -> float:
    environment = {**os.environ, "PYTHONPYCACHEPREFIX": cache_directory}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    start_time = time.time()
    output = subprocess.check_output(command, env=environment, stderr=subprocess.DEVNULL)
    return float(output) - start_time


def rows(share: float) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as directory:
        samples = [
            [_measure_delay(command, directory) for command in (_RUN + _PRINT_TIME, _PRINT_TIME)]
            for _ in range(1 + max(1, round(_ROUND_COUNT * share)))
        ]
    with_run, without_run = map(min, zip(*samples, strict=True))
    label = "Delay before the command starts (target: at most 500)"
    yield measured(label, (with_run - without_run) * 1000, "ms")
    hook_seconds = timeit.repeat(lambda: exec(_HOOK_FILE.read_text(), {}), number=1, repeat=50)
    yield measured("The start-up hook, outside a run", min(hook_seconds) * 1000, "ms")

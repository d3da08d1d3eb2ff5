"""The CPU that importing and installing the guard takes, beside that of importing httpx.

Each sample is a new interpreter with cached bytecode, and excludes the interpreter's own start-up.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from .harness import measured

_INSTALL = "import io_bindings.guard; io_bindings.guard.install()"
_IMPORT_HTTPX = "import httpx"
_ROUND_COUNT = 15


def _measure_milliseconds(code: str, cache_directory: str) -> float:
    program = f"import time; t = time.process_time(); {code}; print(time.process_time() - t)"
    environment = {**os.environ, "PYTHONPYCACHEPREFIX": cache_directory}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return float(subprocess.check_output([sys.executable, "-c", program], env=environment)) * 1000


def rows(share: float) -> Iterator[str]:
    """The first round writes the bytecode, so the minimum never includes compilation."""
    with tempfile.TemporaryDirectory() as directory:
        samples = [
            [_measure_milliseconds(code, directory) for code in (_INSTALL, _IMPORT_HTTPX)]
            for _ in range(1 + max(1, round(_ROUND_COUNT * share)))
        ]
    install, httpx = map(min, zip(*samples, strict=True))
    yield measured("`import io_bindings.guard; install()`", install, "ms")
    yield measured("`import httpx`", httpx, "ms")
    yield measured("The guard's start-up over httpx's (target: at most 0.5)", install / httpx, "x")

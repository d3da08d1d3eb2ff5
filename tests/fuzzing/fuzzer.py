"""A mutation loop that keeps each input that reaches a new branch.

`sys.monitoring` reports each branch once and is then disabled there, so the target runs at full
speed.
"""

import hashlib
import re
import signal
import sys
import time
import traceback
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from random import Random

from tests.fuzzing.mutations import Mutator

_GUIDED_PATH = re.compile(r"/(src/(sse_machine|io_bindings)|h11|h2|hyperframe|tomllib)/")
_TOOL_ID = 3  # one that `sys.monitoring` reserves for no tool
_EVENTS = sys.monitoring.events
_COVERAGE_EVENTS = (_EVENTS.PY_START, _EVENTS.BRANCH_LEFT, _EVENTS.BRANCH_RIGHT)
_MAX_INPUT_BYTES = 64 * 1024
_MAX_INPUT_CPU_SECONDS = 5
_MAX_MINIMIZATION_RUNS = 500
_REPORT_INTERVAL_SECONDS = 60


class InputTimeout(BaseException):
    """Not an `Exception`, so that no handler in the target catches it."""


class Fuzzer:
    """`target` takes bytes, and raises if an invariant is violated. A failure ends no run."""

    def __init__(self, target, directory, seed=0, guided_path=_GUIDED_PATH):
        self._target, self._directory, self._guided_path = target, directory, guided_path
        self._random = Random(seed)
        self.corpus = []
        self.covered_paths = []  # the source file of each branch and function that was reached
        self.failures = {}  # the minimized input, by source line and exception type or message
        self.execution_count = 0

    def run(self, seeds, seconds=0, max_executions=sys.maxsize):
        self._directory.mkdir(parents=True, exist_ok=True)
        saved = [path.read_bytes() for path in sorted(self._directory.iterdir())]
        mutator = Mutator(self._random, self.corpus, self._choose_word)
        deadline, report_at = time.monotonic() + seconds, 0
        with self._monitor():
            for data in dict.fromkeys([*seeds, *saved]):
                self._try_input(data)
            self.corpus += seeds  # even those that add no branch, since they add JSON fields
            while (now := time.monotonic()) < deadline and self.execution_count < max_executions:
                if now >= report_at:
                    report_at = now + _REPORT_INTERVAL_SECONDS
                    self._print_status()
                self._try_input(mutator.mutate(self._choose_input())[:_MAX_INPUT_BYTES])
        self._print_status()

    @contextmanager
    def _monitor(self):
        previous_handler = signal.signal(signal.SIGVTALRM, _raise_timeout)
        sys.monitoring.use_tool_id(_TOOL_ID, __name__)
        for event in _COVERAGE_EVENTS:
            sys.monitoring.register_callback(_TOOL_ID, event, self._record_coverage)
        sys.monitoring.set_events(_TOOL_ID, sum(_COVERAGE_EVENTS))
        try:
            yield
        finally:
            sys.monitoring.free_tool_id(_TOOL_ID)
            signal.signal(signal.SIGVTALRM, previous_handler)

    def _record_coverage(self, code, *offsets):
        if self._guided_path.search(code.co_filename):
            self.covered_paths.append(code.co_filename)
        return sys.monitoring.DISABLE

    def _choose_input(self):
        """The newest inputs get half of the executions, since a new branch may lead to another."""
        count = self._random.choice((1, 4, len(self.corpus), len(self.corpus)))
        return self._random.choice(self.corpus[-count:])

    def _choose_word(self):
        """msgspec matches keys in C, where no branch is reported, so they come from the source."""
        return self._random.choice(_extract_words(self._random.choice(self.covered_paths)))

    def _try_input(self, data):
        covered_count = len(self.covered_paths)
        signature, error = self._execute(data)
        if error and signature not in self.failures:
            self.failures[signature] = data = self._minimize(data, signature)
            print(f"FAILED: {self._save('failure', data)}", flush=True)
            traceback.print_exception(error)
        elif len(self.covered_paths) > covered_count and not error:
            self.corpus.append(data)
            self._save("input", data)

    def _execute(self, data):
        self.execution_count += 1
        signal.setitimer(signal.ITIMER_VIRTUAL, _MAX_INPUT_CPU_SECONDS)
        try:
            self._target(data)
        except InputTimeout as error:
            return InputTimeout, error
        except Exception as error:
            *_, (frame, line_number) = traceback.walk_tb(error.__traceback__)
            kind = str(error) if isinstance(error, AssertionError) else type(error)
            return (kind, frame.f_code.co_filename, line_number), error
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        return None, None

    def _minimize(self, data, signature):
        """Delete each line that the failure does not need."""
        lines = data.splitlines(keepends=True)
        if signature is not InputTimeout:
            for index in reversed(range(min(len(lines), _MAX_MINIMIZATION_RUNS))):
                remaining = lines[:index] + lines[index + 1 :]
                if self._execute(b"".join(remaining))[0] == signature:
                    lines = remaining
        return b"".join(lines)

    def _save(self, prefix, data):
        path = self._directory / f"{prefix}-{hashlib.sha256(data).hexdigest()[:16]}"
        path.write_bytes(data)
        return path

    def _print_status(self):
        print(
            f"executions={self.execution_count} cpu_seconds={time.process_time():.0f} "
            f"coverage={len(self.covered_paths)} corpus={len(self.corpus)} "
            f"failures={len(self.failures)}",
            flush=True,
        )


def _raise_timeout(*_):
    raise InputTimeout(f"one input took more than {_MAX_INPUT_CPU_SECONDS} CPU seconds")


@cache
def _extract_words(source_path):
    """The string literals and field names in the directory of `source_path`."""
    source = "".join(path.read_text() for path in sorted(Path(source_path).parent.glob("*.py")))
    fields = re.findall(r"^    ([a-z]\w*): ", source, re.MULTILINE)
    camel_case_fields = [re.sub("_(.)", lambda found: found[1].upper(), each) for each in fields]
    literals = re.findall(r'"([\w.:/<>|-]{1,60})"', source)
    return sorted({"", *fields, *camel_case_fields, *literals})

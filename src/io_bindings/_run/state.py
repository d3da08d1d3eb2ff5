"""The private directory through which a run and its Python descendants communicate."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple
lazy import pickle
lazy import tempfile

lazy from sse_machine import Verdict
lazy from sse_machine._types.spec import CallSpec

# Names the directory. `sse_machine_run.pth` tests it in every interpreter.
STATE_VARIABLE = "SSE_MACHINE_RUN"
_SETTINGS_FILE, _ATTEMPTS_FILE = "settings.pickle", "attempts"
_GAPS_FILE = "gaps"  # fetch_hook.cjs writes to it too
_HOOK_LOADED_FILE = "hook-loaded"  # fetch_hook.cjs creates it


class RunState(NamedTuple):
    directory: str
    guard_options: dict[str, Any]  # for `install`, but `ledger` is a location and its `stop_on`
    proxy_url: str
    secret: str  # with it, a descendant may name any upstream
    log_path: str
    log_format: str
    verbose: bool

    def save(self) -> None:
        with open(os.path.join(self.directory, _SETTINGS_FILE), "xb") as file:
            pickle.dump(self, file)

    def write_files(self, contents: Mapping[str, str]) -> dict[str, str]:
        """Return the path of a new file for each of `contents`, under the same key."""
        paths = {}
        for key, content in contents.items():
            descriptor, paths[key] = tempfile.mkstemp(dir=self.directory)
            with open(descriptor, "wb") as file:
                file.write(os.fsencode(content))
        return paths

    def record_attempt(self, spec: CallSpec, verdict: Verdict, number: int, observed: bool) -> None:
        if spec.base_url.startswith(f"{self.proxy_url}/"):
            return  # the proxy has recorded it
        if verdict.observation.read_outcome == "not_read" or verdict.state == "cancelled":
            kind = "unread"
        elif observed:
            kind = "observed"
        else:
            kind = "rejected" if not verdict.ok else "recovered" if number > 1 else "valid"
        self._append_line(_ATTEMPTS_FILE, f"{kind} {verdict.failure or ''}")

    def record_gap(self, description: str) -> None:
        """Record something that was not protected, for the summary."""
        self._append_line(_GAPS_FILE, description)

    def read_attempts(self) -> list[tuple[str, str]]:
        """Return the kind of each attempt, and its failure if it had one."""
        return [line.partition(" ")[::2] for line in self._read_lines(_ATTEMPTS_FILE)]

    def read_gaps(self) -> list[str]:
        return list(dict.fromkeys(self._read_lines(_GAPS_FILE)))

    def is_hook_loaded(self) -> bool:
        return os.path.exists(os.path.join(self.directory, _HOOK_LOADED_FILE))

    def _append_line(self, name: str, line: str) -> None:
        """It takes one write, so the lines of several processes do not interleave."""
        with suppress(OSError), open(os.path.join(self.directory, name), "ab") as file:
            file.write(f"{line}\n".encode(errors="replace"))

    def _read_lines(self, name: str) -> list[str]:
        with suppress(OSError), open(os.path.join(self.directory, name), "rb") as file:
            return file.read().decode(errors="replace").splitlines()
        return []


def load_state() -> RunState:
    with open(os.path.join(os.environ[STATE_VARIABLE], _SETTINGS_FILE), "rb") as file:
        state: RunState = pickle.load(file)
    return state

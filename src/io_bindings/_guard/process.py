"""The guard for a whole process: which libraries are patched, and whose options are in force.

While anything is installed, each supported library is patched: at once if it is loaded, or else
before its import returns. Classes are patched, so clients that already exist are covered too.
"""

import atexit
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import _bootstrap, import_module
from types import ModuleType
from typing import Any

from .installation import Installation
from .libraries import HOOKS
from .options import GuardOptions
from .patching import ImportWatch, Patch
lazy from .request_filter import RequestFilter

# Under `sse-machine audit`, this names a file that gets each guard's count of verdicts.
AUDIT_VARIABLE = "SSE_MACHINE_AUDIT_FILE"
# In the configuration of each `multiprocessing.Process` that was started under `install`.
CHILD_CONFIG_KEY = "sse_machine_guard"


class Installed:
    """What `install` returns. As a context manager, it uninstalls at the end of the block."""

    __module__ = "io_bindings.guard"

    def __init__(self, installation: Installation) -> None:
        self._installation = installation

    @property
    def judged(self) -> int:
        """How many attempts have had a verdict under these options."""
        return self._installation.validated_count

    def uninstall(self) -> None:
        """Stop guarding further requests. Calls in progress stay guarded to their end."""
        _process.remove(self._installation)

    def __enter__(self) -> Installed:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.uninstall()


class _Process:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._installations: tuple[Installation, ...] = ()  # the last one is in force
        self._audits: dict[object, dict[Installation, int]] = {}
        self._patches: dict[ModuleType, list[Patch]] = {}
        self._watch: Any = ImportWatch(HOOKS, self._patch_imported)

    def add(self, installation: Installation) -> None:
        with self._lock:
            self._installations += (installation,)
            for initial_counts in self._audits.values():
                initial_counts[installation] = 0
            if self._watch not in sys.meta_path:
                sys.meta_path.insert(0, self._watch)
        # Importing waits for a thread that is in the middle of that import, and which then needs
        # our lock. So the lock must not be held here.
        for name in HOOKS:
            # An import that is past `sys.meta_path` but not yet in `sys.modules` holds this lock.
            _bootstrap._lock_unlock_module(name)  # type: ignore[attr-defined]  # noqa: SLF001
            if sys.modules.get(name):
                self._patch(import_module(name))

    def remove(self, installation: Installation) -> None:
        with self._lock:
            self._installations = tuple(
                each for each in self._installations if each is not installation
            )
            if self._installations:
                return
            if self._watch in sys.meta_path:
                sys.meta_path.remove(self._watch)
            while self._patches:
                for patch in self._patches.popitem()[1]:
                    patch.undo()

    @contextmanager
    def count_validated(self) -> Iterator[list[int]]:
        """After the block, the list has a count for each guard that was installed during it."""
        counts: list[int] = []
        with self._lock:
            before = self._audits[key := object()] = {
                each: each.validated_count for each in self._installations
            }
        try:
            yield counts
        finally:
            with self._lock:
                del self._audits[key]
            counts += (each.validated_count - count for each, count in before.items())

    def get_options(self) -> GuardOptions | None:
        installations = self._installations
        return installations[-1].options if installations else None

    def _get_filter(self) -> RequestFilter | None:
        installations = self._installations
        return installations[-1].get_filter() if installations else None

    def _patch_imported(self, module: ModuleType) -> None:
        """`importlib.reload` runs a patched module again, and so may define its classes anew."""
        with self._lock:
            for patch in self._patches.pop(module, ()):
                patch.undo()
        self._patch(module)

    def _patch(self, module: ModuleType) -> None:
        hook = import_module(f".{HOOKS[module.__name__]}", __package__)
        with self._lock:
            # httpx may be an alias of httpx2.
            if not self._installations or module in self._patches:
                return
            try:
                self._patches[module] = hook.create_patches(module, self._get_filter)
            except AttributeError:
                text = f"this version of {module.__name__} is unguarded: install() cannot attach"
                warnings.warn(text, RuntimeWarning, stacklevel=2)
                return
            for patch in self._patches[module]:
                patch.apply()


_process = _Process()
count_validated = _process.count_validated
get_installed_options = _process.get_options


def install_options(options: GuardOptions) -> Installed:
    installation = Installation(options)
    _warn_about_running_children()
    _process.add(installation)
    if path := os.environ.get(AUDIT_VARIABLE):
        atexit.register(_write_audit_count, path, installation)
    return Installed(installation)


def _warn_about_running_children() -> None:
    list_children = getattr(sys.modules.get("multiprocessing.process"), "active_children", list)
    if any(CHILD_CONFIG_KEY not in child._config for child in list_children()):  # noqa: SLF001
        text = "multiprocessing children that started before install() are unguarded"
        warnings.warn(f"{text}: call it before creating a pool", RuntimeWarning, stacklevel=4)


def _write_audit_count(path: str, installation: Installation) -> None:
    with suppress(OSError), open(path, "a", encoding="ascii") as file:
        print(installation.validated_count, file=file)

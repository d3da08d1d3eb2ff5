"""Replacing a library's method for a while, also in a library that is imported only later.

Other tools, such as tracers, replace the same methods. Undoing our patch never undoes theirs.
"""

import sys
from collections.abc import Callable, Collection, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

lazy from .request_filter import RequestFilter

# Gives the filter that is installed now. With `None`, a patch must do as the original does.
type FilterGetter = Callable[[], RequestFilter | None]


class Patch:
    def __init__(self, owner: type | ModuleType, name: str, wrap: Callable[[Any], Any]) -> None:
        self._owner, self._name = owner, name
        self._original = getattr(owner, name)
        self._wrapper = wrap(self._original)

    def apply(self) -> None:
        setattr(self._owner, self._name, self._wrapper)

    def undo(self) -> None:
        """If another tool has wrapped ours since, ours stays beneath it and does nothing."""
        if vars(self._owner).get(self._name) is self._wrapper:
            setattr(self._owner, self._name, self._original)


class ImportWatch:
    """On `sys.meta_path`, it calls `on_import` with each named module as soon as that has run."""

    def __init__(self, names: Collection[str], on_import: Callable[[ModuleType], None]) -> None:
        self._names, self._on_import = names, on_import

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._names:
            return None
        finders: list[Any] = list(sys.meta_path)
        # Those before us have passed, or are themselves asking the rest, as this does.
        later = finders[finders.index(self) + 1 :] if self in finders else []
        for finder in later:
            spec: ModuleSpec | None = getattr(finder, "find_spec", _find_no_spec)(
                name, path, target
            )
            if spec and spec.loader:
                spec.loader = _Loader(spec.loader, self._on_import)  # type: ignore[assignment]
                return spec
        return None


def _find_no_spec(*arguments: object) -> None:
    return None


class _Loader:
    def __init__(self, loader: Any, on_import: Callable[[ModuleType], None]) -> None:
        self._loader, self._on_import = loader, on_import

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__ and module.__spec__.loader is self:  # type: ignore[comparison-overlap]
            module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._on_import(module)

"""Installs the guard in each `multiprocessing` child, with the parent's options.

A forked child inherits the patches. Under `spawn` and `forkserver` the child is another
interpreter, which unpickles its `Process` object: that object carries the options.
"""

import os
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import fields
from functools import wraps
from typing import Any, NamedTuple
lazy import pickle
lazy from multiprocessing import context, reduction

from .options import GuardOptions
from .patching import FilterGetter, Patch
from .process import CHILD_CONFIG_KEY, get_installed_options, install_options
lazy from .._records.ledger import Ledger, get_store


def create_patches(module: Any, get_filter: FilterGetter) -> list[Patch]:
    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def start(process: Any) -> Any:
            if (options := get_installed_options()) is None:
                return original(process)
            config = process._config  # which no subclass can omit from its state  # noqa: SLF001
            with ExitStack() as cleanup:
                config[CHILD_CONFIG_KEY] = _ChildInstaller(options, cleanup)
                cleanup.callback(config.__setitem__, CHILD_CONFIG_KEY, None)
                return original(process)

        return start

    return [Patch(module.BaseProcess, "start", wrap)]


class _ChildInstaller:
    """Unpickling it calls `_install_in_child`. Under `fork` it is never pickled.

    Each callback is pickled separately, so that one which fails on either side is only omitted.
    """

    def __init__(self, options: GuardOptions, cleanup: ExitStack) -> None:
        self._options, self._cleanup, self._process_id = options, cleanup, os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        if os.getpid() != self._process_id:  # a forked child's copy, after `uninstall()` there
            return type(None), ()
        description = _describe_options(self._options)
        callbacks = {
            name: self._pickle_callback(name, getattr(self._options, name))
            for name in description.callback_names
        }
        return _install_in_child, (description, callbacks)

    def _pickle_callback(self, name: str, callback: object) -> bytes | None:
        popen = context.get_spawning_popen()
        context.set_spawning_popen(_DuplicatingPopen(popen, self._cleanup))  # type: ignore[arg-type]
        try:
            return bytes(reduction.ForkingPickler.dumps(callback))
        except Exception as error:
            _warn_omitted(name, error)
            return None
        finally:
            context.set_spawning_popen(popen)


class _DuplicatingPopen:
    """Gives a callback its own file descriptors. The process's arguments may hold the same queue,
    and `multiprocessing` cannot pass one descriptor twice."""

    def __init__(self, popen: Any, cleanup: ExitStack) -> None:
        self._popen, self._cleanup = popen, cleanup

    def __getattr__(self, name: str) -> Any:
        return getattr(self._popen, name)

    def duplicate_for_child(self, descriptor: int) -> Any:
        if os.name == "posix":  # on Windows it is a handle, which the call below duplicates
            self._cleanup.callback(os.close, descriptor := os.dup(descriptor))
        return self._popen.duplicate_for_child(descriptor)


class _Description(NamedTuple):
    """Options in a form that can be pickled, and compared between processes."""

    values: dict[str, Any]
    callback_names: dict[str, str]  # the qualified name of each option that is a callback
    ledger: tuple[str, Any] | None  # its location and `stop_on`


def _describe_options(options: GuardOptions) -> _Description:
    values = {field.name: getattr(options, field.name) for field in fields(options)}
    callback_names = {
        name: getattr(values.pop(name), "__qualname__", type(value).__qualname__)
        for name, value in list(values.items())
        if callable(value)
    }
    if (ledger := values.pop("ledger")) is not None:
        ledger = get_store(ledger).location, get_store(ledger)._stop_on  # noqa: SLF001
    return _Description(values, callback_names, ledger)


def _install_in_child(description: _Description, callbacks: dict[str, bytes | None]) -> None:
    # The child has imported the main module, whose top level may have made the same `install()`.
    if (own_options := get_installed_options()) and _describe_options(own_options) == description:
        return
    values = dict(description.values)
    for name, pickled in callbacks.items():
        try:
            values[name] = pickled and pickle.loads(pickled)
        except Exception as error:
            _warn_omitted(name, error)
    if description.ledger:
        location, stop_on = description.ledger
        values["ledger"] = Ledger(location, stop_on=stop_on)
    install_options(GuardOptions(**values))


def _warn_omitted(name: str, error: Exception) -> None:
    text = f"{name} cannot be passed to a child process ({type(error).__name__})"
    hint = "the child is guarded without it, unless its own import of the program sets it"
    warnings.warn(f"{text}: {hint}; use a module-level function", RuntimeWarning, stacklevel=2)

"""Installs the guard in a Python descendant of `sse-machine run`, before its program starts."""

import _interpreters
import os
import sys
from importlib import import_module
lazy import logging

lazy from .. import _log_format
lazy from .._guard.patching import ImportWatch
lazy from .._records import observers
lazy from .._records.ledger import Ledger
lazy from ..guard import install
lazy from .claude_sdk import TRANSPORT_MODULE, redirect_transport
lazy from .state import load_state

_FAILURE_STATUS = 125
_is_guarded = False


def guard_interpreter() -> None:
    """Exit if the guard cannot load: `site` would print the exception, and run the program."""
    global _is_guarded
    if _is_guarded:  # `site` may read a directory twice
        return
    _is_guarded = True
    try:
        _install_guard()
    except BaseException as error:
        reason = f"{type(error).__name__}: {error}"
        message = f"sse-machine run: {sys.executable} exits, since the guard cannot load: {reason}"
        print(message, file=sys.stderr, flush=True)
        os._exit(_FAILURE_STATUS)


def _install_guard() -> None:
    state = load_state()
    if _interpreters.get_current() != _interpreters.get_main():
        try:
            import_module("msgspec")
        except ImportError:  # which every HTTP request would raise, even one to no model
            state.record_gap("a subinterpreter was NOT guarded: msgspec cannot load there")
            return
    handler = logging.FileHandler(state.log_path, delay=True)
    handler.setFormatter(_log_format.create_formatter(state.log_format))
    logger = logging.getLogger("sse_machine")
    logger.addHandler(handler)
    if state.verbose:
        logger.setLevel(logging.INFO)
    observers.attempt_observers.append(state.record_attempt)
    options = dict(state.guard_options)
    location, stop_on = options.pop("ledger")
    ledger = Ledger(location, stop_on=stop_on) if location else None
    # The proxy validates and retries what is sent to it, so the guard must not do so as well.
    install(**options, ledger=ledger, skip=[f"{state.proxy_url}/*"])
    watch = ImportWatch([TRANSPORT_MODULE], lambda module: redirect_transport(module, state))
    sys.meta_path.insert(0, watch)

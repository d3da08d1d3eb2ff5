"""The options of `guard` and `install`. An invalid one raises here, and not during a call."""

import inspect
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, override

from sse_machine._types.limits import Timeouts
from sse_machine._types.options import CallOptions
lazy from sse_machine import Event, RouteContract, Verdict

lazy from .._options import check_ledger
lazy from .._records.ledger import Ledger
lazy from .._records.recorder import check_run_id

# `dataclass` evaluates annotations, which would resolve the lazy imports. It leaves an alias alone.
type Contracts = Iterable[RouteContract] | None
type VerdictCallback = Callable[[Verdict], object] | None
type EventCallback = Callable[[Event], object] | None
type OptionalLedger = Ledger | None

_NO_TIMEOUTS = Timeouts(connect=None, idle=None, progress=None)


@dataclass(frozen=True, kw_only=True)
class GuardOptions(CallOptions):
    timeouts: Timeouts | None = None  # type: ignore[assignment]  # the library has its own
    contracts: Contracts = None
    on_verdict: VerdictCallback = None
    on_event: EventCallback = None
    ledger: OptionalLedger = None
    run_id: str | Callable[[], str | None] | None = None
    skip: Iterable[str] = ()
    native_errors: bool = True
    record_rejected: str | os.PathLike[str] | None = None

    @override
    def __post_init__(self) -> None:
        if self.timeouts is None:
            object.__setattr__(self, "timeouts", _NO_TIMEOUTS)
        super().__post_init__()
        for name in ("on_verdict", "on_event"):
            if inspect.iscoroutinefunction(callback := getattr(self, name)):
                raise TypeError(
                    f"{name} is called and never awaited, so it must be a plain function"
                )
            if callback and not callable(callback):
                raise TypeError(f"{name} must be a function, got {type(callback).__name__}")
        if self.run_id is not None and not callable(self.run_id):
            check_run_id(self.run_id)
        if not isinstance(self.native_errors, bool):
            raise TypeError("native_errors must be True or False")
        if self.ledger is not None:
            check_ledger(self.ledger)


def copy_iterable(items: Any) -> Any:
    return tuple(items) if isinstance(items, Iterable) and not isinstance(items, str) else items

"""Callbacks for every attempt in the process, whichever client, guard or proxy made it.

It is a module of its own so that registering one loads nothing else.
"""

from collections.abc import Callable

lazy from sse_machine import Verdict
lazy from sse_machine._types.spec import CallSpec

# The last two arguments are the attempt's number in its call, and whether it was only observed.
type AttemptObserver = Callable[[CallSpec, Verdict, int, bool], None]

attempt_observers: list[AttemptObserver] = []

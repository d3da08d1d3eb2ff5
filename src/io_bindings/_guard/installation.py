"""The options of one `install()` call, and the request filter that applies them.

The filter imports the core, which costs more CPU than importing an HTTP library. So it is built at
the first request, and a process that sends none never loads it.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

lazy from sse_machine._classifier.unvalidated import SkipList
lazy from sse_machine._dialects import all_dialects

from .options import GuardOptions, copy_iterable
from .patching import Patch
lazy from .request_filter import RequestFilter

_load_lock = threading.RLock()


class Installation:
    """Raises at once for an invalid option, whether or not the filter is built yet."""

    def __init__(self, options: GuardOptions) -> None:
        # The caller may reuse these objects, or change directory, before the first request.
        options = replace(
            options, skip=copy_iterable(options.skip), contracts=copy_iterable(options.contracts)
        )
        self.options = options
        self._filter: RequestFilter | None = None
        if options.skip != ():
            SkipList(options.skip)
        if options.observe or options.record_rejected is not None:
            self.get_filter()  # logs the notice about `observe`, and creates the directory
        if options.record_rejected is not None:
            directory = os.path.abspath(os.path.expanduser(options.record_rejected))
            self.options = replace(options, record_rejected=directory)

    @property
    def validated_count(self) -> int:
        return self._filter.validated_count if self._filter else 0

    def get_filter(self) -> RequestFilter:
        if self._filter is None:
            with _load_lock, _defer_forks():
                all_dialects()  # so that no request imports one while a fork is possible
                self._filter = self._filter or RequestFilter(self.options, sees_all=True)
        return self._filter


@contextmanager
def _defer_forks() -> Iterator[None]:
    """A child forked during another thread's import would block forever on that module's lock.

    `os.register_at_fork` cannot wait instead: it may run after `logging` has taken its own lock,
    which the import needs.
    """

    def wrap(original: Callable[[], int]) -> Callable[[], int]:
        def fork() -> int:
            with _load_lock:
                return original()

        return fork

    patches = [Patch(os, "fork", wrap)] if hasattr(os, "fork") else []
    try:
        for patch in patches:
            patch.apply()
        yield
    finally:
        for patch in patches:
            patch.undo()

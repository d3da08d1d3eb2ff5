"""The exceptions that the guard raises, made so that the calling SDK handles them correctly.

Frameworks fail over only on an SDK's own errors, so a rejection may also derive from one of the
SDK's. Its text never holds content.
"""

from functools import cache
from typing import Any

from sse_machine import StreamRejected, Verdict
from sse_machine._dialects.errors import ErrorReport
from sse_machine._validator.verdict import get_dialect_name, invites_retry

from .._records.errors import RunStopped
from .adapter import Adapter
from .libraries import Library
from .native_errors import RejectionDetails
from .unguarded import Unguarded


class _NativeRejection(StreamRejected):
    """A rejection that is an SDK's error as well. Its copies are plain rejections."""

    __str__ = BaseException.__str__

    def __reduce__(self) -> tuple[Any, ...]:
        return StreamRejected, self.args, {"verdict": self.verdict}


def is_guard_error(error: BaseException | None) -> bool:
    """Whether an error is one of the guard's, or a framework's own that was raised for one."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, StreamRejected | Unguarded | RunStopped):
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False


def build_rejection(
    verdict: Verdict,
    provider_error: ErrorReport | None,
    advice: str,
    sdk: Library | None,
    adapter: Adapter,
) -> StreamRejected:
    """With `sdk` it is that SDK's own error too: if it invites a retry, its connection error."""
    plain = StreamRejected(verdict)
    plain.args = (text := f"{plain}; {advice}" if advice else str(plain),)
    if not (sdk and sdk.native_error):
        return plain
    code, is_retryable = str(verdict.failure), invites_retry(verdict)
    fields = provider_error.fields if provider_error else {}
    native = sdk.native_error(
        RejectionDetails(
            sdk.package,
            get_dialect_name(verdict),
            is_retryable,
            code,
            text,
            adapter.respond,
            fields,
        )
    )
    if native is None:
        return plain
    kind = _derive(*native.bases)
    error = kind.__new__(kind)
    native.bases[0].__init__(error, **native.arguments)
    error.verdict, error.args = verdict, plain.args
    vars(error).update(native.attributes)
    if native.not_to_retry is not None:
        native.not_to_retry[id(error)] = error
    return error


@cache
def _derive(*sdk_bases: type) -> type[StreamRejected]:
    """A traceback shows the public name."""
    return type(StreamRejected.__name__, (_NativeRejection, *sdk_bases), {"__module__": __name__})

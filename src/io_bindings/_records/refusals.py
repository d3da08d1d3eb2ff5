"""How a request that the ledger refuses is reported to a client that cannot catch our errors."""

from collections.abc import Callable
from typing import Any

from sse_machine._call.commands import RecordCommand
from sse_machine._dialects.encoder import ErrorNotice, build_error_notice
from sse_machine._socket.call import RequestRefused

from .._waiting import Pauses
from .errors import NotNumbered, RunStopped
from .recorder import CallRecorder


def describe_refusal(error: RunStopped) -> ErrorNotice:
    if isinstance(error, NotNumbered):
        return build_error_notice(503, "ledger_unavailable", error)
    return build_error_notice(400, "run_stopped", error)  # not 409, which clients retry


def record_on_socket(
    recorder: CallRecorder, clock: Callable[[], float], command: RecordCommand
) -> Pauses[Any]:
    try:
        return (yield from recorder.perform(command, clock))
    except RunStopped as error:
        raise RequestRefused(describe_refusal(error)) from error

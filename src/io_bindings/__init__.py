"""Drives `sse_machine` over real sockets, and stores and runs what it decides."""

lazy from ._client.asynchronous import AsyncClient, AsyncStream
lazy from ._client.blocking import Client, Stream
lazy from ._records.errors import LedgerError, RunStopped
lazy from ._records.ledger import Ledger
lazy from ._records.record import Record
lazy from ._settings import Refusal, Settings
lazy from ._tools.results import ToolError, ToolRefused
lazy from ._tools.toolbox import Toolbox

__all__ = [
    "AsyncClient",
    "AsyncStream",
    "Client",
    "Ledger",
    "LedgerError",
    "Record",
    "Refusal",
    "RunStopped",
    "Settings",
    "Stream",
    "ToolError",
    "ToolRefused",
    "Toolbox",
]

"""The log of `sse-machine proxy`: one line for each record on standard error, as text or JSON."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from .._log_format import create_formatter

FORMATS = ("text", "json")
# uvicorn logs these as application errors. The proxy declines upgrades and aborts responses
# intentionally.
_IGNORED_MESSAGES = (
    "Unsupported upgrade",
    "No supported WebSocket library",
    "ASGI callable returned without completing",
)


def start_logging(log_format: str, verbose: bool, file: IO[str] | None = None) -> logging.Handler:
    handler = logging.StreamHandler(file)
    handler.setFormatter(create_formatter(log_format))
    handler.addFilter(lambda record: not str(record.msg).startswith(_IGNORED_MESSAGES))
    logging.getLogger().addHandler(handler)
    logging.getLogger("sse_machine").setLevel(logging.INFO if verbose else logging.WARNING)
    return handler


@contextmanager
def configure_logging(
    log_format: str, verbose: bool, file: IO[str] | None = None
) -> Iterator[None]:
    level = logging.getLogger("sse_machine").level
    handler = start_logging(log_format, verbose, file)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        logging.getLogger("sse_machine").setLevel(level)

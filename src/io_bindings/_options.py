"""Validates the options of the clients, the guard and the proxy.

An invalid option raises immediately, not during a call. Where duck typing works, the check tests
for the attribute and not for the class.
"""

import logging
import os
import random
import ssl

from sse_machine._transport.proxies import Proxies
from sse_machine._types.options import CallOptions

from ._records.ledger import Ledger
from ._records.rejected import CaptureDirectory

# It has no state, so neither a program's own seed nor a fork makes workers retry simultaneously.
jitter = random.SystemRandom().random


def check_ledger(ledger: Ledger | None) -> None:
    if not isinstance(ledger, Ledger | None):
        raise TypeError(f"ledger must be a Ledger, got {type(ledger).__name__}")


def warn_if_observing(options: CallOptions, subject: str) -> None:
    """Log a warning, so that observe mode is not mistaken for protection."""
    if options.observe:
        text = "sse-machine only observes %s, and protects nothing: malformed responses pass"
        logging.getLogger("sse_machine").warning(text, subject)


def open_capture_directory(path: str | os.PathLike[str] | None) -> CaptureDirectory | None:
    return None if path is None else CaptureDirectory(path)


def check_ssl_context(context: ssl.SSLContext | None) -> None:
    if context is not None and not hasattr(context, "wrap_bio"):
        raise TypeError(f"ssl_context must be an ssl.SSLContext, got {type(context).__name__}")


def resolve_proxies(proxy: str | None) -> Proxies:
    """`None` means the environment's proxies, and `""` means none."""
    if proxy is None:
        return Proxies.from_environment(os.environ)
    if not isinstance(proxy, str):
        raise TypeError('proxy must be a URL, "" for none, or None for the environment\'s')
    return Proxies(proxy, proxy)

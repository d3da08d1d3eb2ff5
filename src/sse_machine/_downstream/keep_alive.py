"""When a client that receives nothing of the response is due a keep-alive.

LangChain and coding agents cancel a stream that has no event for some minutes, and comments do not
reset their timers. A keep-alive event is due only while the upstream sends events or a retry is
pending, so a provider that has stalled still trips those timers.
"""

# While the model writes. One keep-alive for each buffered event would double the SDK's work.
KEEP_ALIVE_INTERVAL_SECONDS = 0.2
# At other times. Node's fetch gives up after 300 s without a byte, and load balancers after 60 s.
IDLE_KEEP_ALIVE_INTERVAL_SECONDS = 15.0
# The first keep-alive sends the head, after which the client cannot get a later attempt's head or
# error status. So a short backoff goes without one.
_BACKOFF_GRACE_SECONDS = 1.0
_BACKOFF_POLL_SECONDS = 0.2


class KeepAliveTimer:
    """Lasts for a call. With `delays_headers`, even a model that writes gets the long interval
    until the head is sent, since clients handle an error status best."""

    __slots__ = ("_delays_headers", "last_write_at")

    def __init__(self, now: float, delays_headers: bool) -> None:
        self._delays_headers = delays_headers
        self.last_write_at = now

    def is_idle(self, now: float) -> bool:
        return now - self.last_write_at >= IDLE_KEEP_ALIVE_INTERVAL_SECONDS

    def is_due(self, now: float, has_headers: bool, is_backoff: bool) -> bool:
        """Return whether an event is due, given that the model writes or a retry is pending."""
        if self._delays_headers and not has_headers:
            return self.is_idle(now)
        grace = _BACKOFF_GRACE_SECONDS if is_backoff and not has_headers else 0
        return now - self.last_write_at >= KEEP_ALIVE_INTERVAL_SECONDS + grace

    def get_idle_deadline(self) -> float:
        return self.last_write_at + IDLE_KEEP_ALIVE_INTERVAL_SECONDS

    def get_backoff_interval(self) -> float:
        return min(_BACKOFF_POLL_SECONDS, IDLE_KEEP_ALIVE_INTERVAL_SECONDS)

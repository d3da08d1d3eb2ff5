"""What the guard needs from an HTTP library, for one request.

An adapter only translates between the library's objects and ours. It decides nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

lazy from sse_machine import Failure, ResponseHead
lazy from sse_machine._call.correction import Sent
lazy from sse_machine._classifier.requests import UPGRADE
lazy from sse_machine._types.spec import CallSpec

lazy from .uploads import UploadRecorder

_MIN_ERROR_STATUS = 400
_SUPPORTED_ENCODINGS = ("", "identity", "gzip", "x-gzip")
# The libraries share no base class, so their errors are known by name.
_CONNECT_ERRORS = frozenset(
    {
        "ClientConnectorError",
        "ConnectError",
        "EndpointConnectionError",
        "ProxyConnectionError",
        "ProxyError",
        "URLError",
    }
)


class LibraryRequest(ABC):
    """A request that a library is about to send, reduced to what the classifier needs."""

    method: str
    origin: str  # with any userinfo, which keeps a route contract from matching
    path: str  # still percent-encoded
    query: str
    # As it is sent. It is empty if it did not need buffering, and `None` if it cannot be read.
    body: bytes | Mapping[str, Any] | None = b""

    @abstractmethod
    def request_header(self, name: str) -> str:
        """Empty if there is none. `name` is in lower case."""

    @abstractmethod
    def load_body(self) -> Any:
        """Set `body`. Until this is called, the request is left as it was given."""


class Adapter(LibraryRequest):
    """In an async library, `load_body`, `send`, `close` and the reads are async."""

    # Whether a delivered response can continue with a later attempt's body.
    can_change_source = False
    can_resume = False  # whether it has `resume`
    can_validate = True  # not under a version of the library that is too old
    is_validated = False  # so `send` must leave the response's body unread
    is_observed = False  # so the body is delivered as `open_body` returned it, and not decompressed
    # Whether the library decodes the body beneath the guard, and leaves the headers unchanged.
    decodes_beneath = False

    @abstractmethod
    def send(self) -> Any:
        """Send the request, once for each attempt, and return the library's response."""

    @abstractmethod
    def record_upload(self, recorder: UploadRecorder) -> None:
        """Send the body that `load_body` left unread through `recorder`."""

    @abstractmethod
    def as_sent(self) -> Sent:
        """The request of a validated call, for a correction to start from."""

    @abstractmethod
    def replace_body(self, content: bytes) -> None:
        """From now on send a copy of the request with this `body`, and without `STALE_HEADERS`.
        The caller's own request stays as it is."""

    def resume(self, path_suffix: str, query: str) -> None:
        """From now on send a GET for the request's path with `path_suffix`, and with `query`."""
        raise NotImplementedError

    @abstractmethod
    def close(self, response: Any) -> Any:
        """Close a response that will not be delivered."""

    def content_type(self, response: Any) -> str:
        return str(response.headers.get("content-type", ""))

    def prepare(self, spec: CallSpec) -> None:
        """The request will be validated."""
        self.is_validated = True

    @abstractmethod
    def head(self, response: Any) -> ResponseHead:
        """Its `decoded` says whether `open_body` gives the body already decoded."""

    @abstractmethod
    def open_body(self, response: Any, head: ResponseHead) -> tuple[Any, Any]:
        """An iterator over the reads of a successful response, and a function that closes it."""

    @abstractmethod
    def deliver(self, response: Any, body: Any) -> Any:
        """The response to deliver, from which only the guarded `body` can be read."""

    def offers_http2(self) -> bool:
        """Whether the client is known to have asked the server for HTTP/2."""
        return False

    def respond(self, status: int, body: dict[str, Any]) -> Any:
        """An httpx response to this request, for an SDK's error to carry, or `None`."""
        return None


def decode_text(part: object) -> str:
    return part.decode("latin-1") if isinstance(part, bytes) else str(part)


def resolve_method(method: str, upgrade_header: str) -> str:
    return UPGRADE if upgrade_header.lower() == "websocket" else method


def needs_library_decoding(content_encoding: str) -> bool:
    """Whether the library must decode a body. The machine decompresses gzip itself, because some
    libraries do not notice that its trailer is missing."""
    return content_encoding.strip().lower() not in _SUPPORTED_ENCODINGS


def find_error_head(error: Exception) -> ResponseHead | None:
    """The error status that `error` reports. A client's own `raise_for_status` hook runs beneath
    the guard, and aiohttp's error stands for the response itself."""
    response: Any = getattr(error, "response", error)
    status = getattr(response, "status_code", None) or getattr(response, "status", None)
    headers = getattr(response, "headers", None)
    if isinstance(status, int) and status >= _MIN_ERROR_STATUS and isinstance(headers, Mapping):
        return ResponseHead(status, "", headers)
    return None


def classify_failure(error: Exception) -> Failure:
    """Only the error's class is used, since its text may quote the peer."""
    names = {kind.__name__ for kind in type(error).__mro__}
    if any("Timeout" in name for name in names):
        return Failure.TIMEOUT
    return Failure.READ_ERROR if names.isdisjoint(_CONNECT_ERRORS) else Failure.CONNECT_ERROR

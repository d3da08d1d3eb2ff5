"""Which sockets are validated, and what a client's message on one asks for."""

from dataclasses import dataclass, replace

from .._classifier.unvalidated import address
from .._dialects import find_dialect_by_path
from .._dialects.encoder import encode
from .._dialects.responses import DIALECT
from .._json import get_field, parse_lazy_object
from .._types.spec import STORED_TOOLS, CallSpec


@dataclass(frozen=True, slots=True, repr=False)
class SocketRequest:
    """A `response.create`, or what is assumed for a response that comes without one."""

    spec: CallSpec
    stream_id: str | None = None
    has_output: bool = True
    # A multi-agent response waits for the results of its calls, so they cannot wait for its end.
    can_validate: bool = True
    size: int = 0  # of the tool schemas, which stay in memory


def find_base_url(origin: str, path: str, query: str) -> str | None:
    """Return the base URL of a Responses socket, or `None` for any other socket."""
    found = find_dialect_by_path(path, query)
    if not found or found[0] is not DIALECT:
        return None
    http_origin = address(f"http{origin[2:]}" if origin.startswith("ws") else origin)
    return http_origin + found[1].base_path + (f"?{query}" if query else "")


def parse_request(message: bytes, base_url: str) -> SocketRequest | None:
    """Return `None` unless `message` is a `response.create`."""
    body = parse_lazy_object(message)
    if body is None or body.get("type") != "response.create":
        return None
    spec = DIALECT.requests.describe(DIALECT.name, base_url, body, None, True)
    stream_id = body.get("stream_id")
    return SocketRequest(
        replace(spec, may_be_non_model=False),
        stream_id if isinstance(stream_id, str) else None,
        has_output=body.get("generate") is not False,
        can_validate=not (spec.has_tools and get_field(body.get("multi_agent"), "enabled")),
        size=len(encode(spec.tools)),
    )


def assume_request(base_url: str, stream_id: str | None) -> SocketRequest:
    """For a response whose request we did not see. Its tools are unknown, and not absent."""
    spec = CallSpec(dialect=DIALECT.name, base_url=base_url, tools={STORED_TOOLS: {}})
    return SocketRequest(spec, stream_id)

"""What the validator knows about a request, apart from the bytes that are sent.

A `Request`, a request that an SDK has already encoded, and a capture each give one of these, so all
three are validated alike. It holds no key, header or message.
"""

from dataclasses import dataclass, field
from typing import Any

Schema = dict[str, Any]
# Tool names, each with its parameters' schema, or `None` where the request has none to give
# (free text, or a tool that the provider defines).
DeclaredTools = dict[str, Schema | None]
# `DeclaredTools` has this key if the provider may store further tools for the request. Its value
# is `{}` if the provider surely does, and `None` if a call to an undeclared tool is only
# presumed to be the client's, as where a stored history might bring some.
STORED_TOOLS = ""


@dataclass(slots=True, kw_only=True, repr=False)
class CallSpec:
    """It must not change once it is shared. It is not frozen, since that is slow to create."""

    dialect: str
    base_url: str
    model: str | None = None
    # The cloud that serves the API. Only telemetry uses it, so a capture does not keep it.
    platform: str | None = field(default=None, compare=False)
    streamed: bool = True  # otherwise one JSON document is expected
    tools: DeclaredTools = field(default_factory=dict)
    has_tools: bool = False  # of any kind, also those that have no name
    token_caps: tuple[int, ...] = ()  # each bound that the request puts on the output tokens
    asks_usage: bool = False  # for a usage chunk at the stream's end, which a contract needs
    asks_audio: bool = False
    many_choices: bool = False
    forces_call: bool = False  # the model is not allowed to respond without a tool call
    forbids_calls: bool = False
    forbids_parallel_calls: bool = False
    expects_json: bool = False  # the response's text is one JSON document, from its first byte
    # The next three decide how a call may be retried, so a capture does not keep them.
    is_background: bool = field(default=False, compare=False)  # the job outlives its connection
    is_stored: bool = field(default=False, compare=False)  # so a later request may name its id
    has_prefill: bool = field(default=False, compare=False)
    may_be_non_model: bool = False  # ordinary web applications take such requests too
    is_fetched: bool = False  # it retrieves a stored response, whose original request is unknown


def has_stored_tools(tools: DeclaredTools) -> bool:
    """Whether the provider certainly has tools for the request that `tools` does not name."""
    return tools.get(STORED_TOOLS) is not None

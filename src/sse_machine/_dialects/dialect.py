"""The record that ties a dialect's parts together. Each part has a module of its own here."""

from collections.abc import Callable
from dataclasses import dataclass

from .._framing.framing import Framing
from .encoder import Encoder
from .joiner import Joiner
from .parser import Parser
from .request_format import RequestFormat
from .tool_format import ToolFormat


@dataclass(frozen=True, slots=True, kw_only=True)
class Dialect:
    name: str
    terminal_event: str  # what proves a stream's end, as `Verdict.error` names it
    provider: str  # OpenTelemetry's name for the provider that defined the API
    operation: str = "chat"  # and its name for a call of this API
    framings: tuple[Framing, ...]  # the first is used unless the content type names another
    requests: RequestFormat
    parser: type[Parser]
    tools: ToolFormat
    encoder: Callable[..., Encoder]  # takes the attempt's parser
    joiner: type[Joiner] | None = None  # an API whose responses are all stored has none

    def get_framing(self, media_type: str) -> Framing:
        """Gateways mislabel streams, so an unknown media type means the usual framing."""
        for framing in self.framings:
            if framing.media_type == media_type:
                return framing
        return self.framings[0]

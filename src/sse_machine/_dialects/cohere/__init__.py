"""Version 2 of Cohere's own chat API. Its OpenAI-compatible paths are the chat dialect's."""

from dataclasses import replace

from ..._framing.lines import JSON_LINES
from ..._framing.sse import SSE
from ..dialect import Dialect
from .encoder import CohereEncoder
from .joiner import CohereJoiner
from .parser import CohereParser
from .request import CohereRequests
from .tools import CohereTools

DIALECT = Dialect(
    name="cohere",
    terminal_event="message-end",
    provider="cohere",
    # LiteLLM asks for JSON, and reads the same events only as lines.
    framings=(SSE, replace(JSON_LINES, media_type="application/stream+json")),
    requests=CohereRequests(),
    parser=CohereParser,
    tools=CohereTools(),
    encoder=CohereEncoder,
    joiner=CohereJoiner,
)

"""Ollama's own chat API, which streams one JSON object a line."""

from ..._framing.lines import JSON_LINES
from ..dialect import Dialect
from .encoder import OllamaEncoder
from .joiner import OllamaJoiner
from .parser import OllamaParser
from .request import OllamaRequests
from .tools import OllamaTools

DIALECT = Dialect(
    name="ollama",
    terminal_event='"done": true',
    provider="ollama",
    framings=(JSON_LINES,),
    requests=OllamaRequests(),
    parser=OllamaParser,
    tools=OllamaTools(),
    encoder=OllamaEncoder,
    joiner=OllamaJoiner,
)

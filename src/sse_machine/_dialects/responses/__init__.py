"""OpenAI's Responses API."""

from ..._framing.sse import SSE
from ..dialect import Dialect
from .encoder import ResponsesEncoder
from .joiner import ResponsesJoiner
from .parser import ResponsesParser
from .request import ResponsesRequests
from .tools import ResponsesTools

DIALECT = Dialect(
    name="responses",
    terminal_event="response.completed",
    provider="openai",
    framings=(SSE,),
    requests=ResponsesRequests(),
    parser=ResponsesParser,
    tools=ResponsesTools(),
    encoder=ResponsesEncoder,
    joiner=ResponsesJoiner,
)

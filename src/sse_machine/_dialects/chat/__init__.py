"""OpenAI's Chat Completions API, which most other providers also serve."""

from ..._framing.sse import SSE
from ..dialect import Dialect
from .encoder import ChatEncoder
from .joiner import ChatJoiner
from .parser import ChatParser
from .request import ChatRequests
from .tools import ChatTools

DIALECT = Dialect(
    name="chat",
    terminal_event="[DONE]",
    provider="openai",
    framings=(SSE,),
    requests=ChatRequests(),
    parser=ChatParser,
    tools=ChatTools(),
    encoder=ChatEncoder,
    joiner=ChatJoiner,
)

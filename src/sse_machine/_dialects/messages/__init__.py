"""Anthropic's Messages API, as Anthropic, Amazon Bedrock and Google's Vertex AI serve it.

The events are the same everywhere. Only Bedrock frames them in another way, which the response's
content type shows.
"""

from ..._framing.aws import CHUNK_STREAM
from ..._framing.sse import SSE
from ..dialect import Dialect
from .encoder import MessagesEncoder
from .joiner import MessagesJoiner
from .parser import MessagesParser
from .request import MessagesRequests
from .tools import MessagesTools

DIALECT = Dialect(
    name="messages",
    terminal_event="message_stop",
    provider="anthropic",
    framings=(SSE, CHUNK_STREAM),
    requests=MessagesRequests(),
    parser=MessagesParser,
    tools=MessagesTools(),
    encoder=MessagesEncoder,
    joiner=MessagesJoiner,
)

"""Google's Interactions API, on the Gemini API and on Vertex AI."""

from ..._framing.sse import SSE
from ..dialect import Dialect
from .encoder import InteractionsEncoder
from .parser import InteractionsParser
from .request import InteractionsRequests
from .tools import InteractionsTools

DIALECT = Dialect(
    name="interactions",
    terminal_event="interaction.completed",
    provider="gcp.gen_ai",
    operation="generate_content",
    framings=(SSE,),
    requests=InteractionsRequests(),
    parser=InteractionsParser,
    tools=InteractionsTools(),
    encoder=InteractionsEncoder,
)

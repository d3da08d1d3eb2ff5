"""Google's `generateContent` API, on the Gemini API and on Vertex AI."""

from ..dialect import Dialect
from .encoder import DATA_ONLY_SSE, GeminiEncoder
from .joiner import GeminiJoiner
from .parser import GeminiParser
from .request import GeminiRequests
from .tools import GeminiTools

DIALECT = Dialect(
    name="gemini",
    terminal_event="finishReason",
    provider="gcp.gen_ai",
    operation="generate_content",
    framings=(DATA_ONLY_SSE,),
    requests=GeminiRequests(),
    parser=GeminiParser,
    tools=GeminiTools(),
    encoder=GeminiEncoder,
    joiner=GeminiJoiner,
)

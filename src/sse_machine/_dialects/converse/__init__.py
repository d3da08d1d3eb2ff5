"""Amazon Bedrock's Converse API, which serves every family of models there in one form."""

from ..._framing.aws import EVENT_STREAM
from ..dialect import Dialect
from .encoder import ConverseEncoder
from .joiner import ConverseJoiner
from .parser import ConverseParser
from .request import ConverseRequests
from .tools import ConverseTools

DIALECT = Dialect(
    name="converse",
    terminal_event="messageStop",
    provider="aws.bedrock",
    framings=(EVENT_STREAM,),
    requests=ConverseRequests(),
    parser=ConverseParser,
    tools=ConverseTools(),
    encoder=ConverseEncoder,
    joiner=ConverseJoiner,
)

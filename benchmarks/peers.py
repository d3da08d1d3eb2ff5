"""What the other parsers do with a chat chunk once it is parsed: gather it, and check nothing."""

import codecs

import h11
import msgspec
from httpx_sse._decoders import SSEDecoder, SSELineDecoder

load_json = msgspec.json.Decoder().decode


def gather(payloads):
    """The usual loop over decoded dicts."""
    thinking, text, arguments = [], [], []
    for payload in payloads:
        if payload == "[DONE]":
            break
        for choice in load_json(payload)["choices"]:
            delta = choice["delta"]
            if part_text := delta.get("content"):
                text.append(part_text)
            elif part_text := delta.get("reasoning_content"):
                thinking.append(part_text)
            else:
                for fragment in delta.get("tool_calls", ()):
                    arguments.append(fragment["function"]["arguments"])
    return "".join(thinking), "".join(text), "".join(arguments)


def httpx_sse_payloads(reads):
    """The layers of httpx-sse's `iter_sse`, with no HTTP under them."""
    text_decoder = codecs.getincrementaldecoder("utf-8")("replace")
    line_decoder, event_decoder = SSELineDecoder(), SSEDecoder()
    for read in reads:
        for line in line_decoder.decode(text_decoder.decode(read)):
            if (event := event_decoder.decode(line)) is not None:
                yield event.data


def iter_httpr_payloads(client, url, body):
    """httpr has no SSE parser, so this assumes that each event has one `data: ` line."""
    with client.stream("POST", url, json=body) as response:
        for line in response.iter_lines():
            if line.startswith("data: {"):
                yield line[6:]


class _Function(msgspec.Struct, gc=False):
    arguments: str


class _Fragment(msgspec.Struct, gc=False):
    function: _Function


class _Delta(msgspec.Struct, gc=False):
    content: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Fragment] | None = None


class _Choice(msgspec.Struct, gc=False):
    delta: _Delta


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_Choice]


def msgspec_alone(payloads):
    """The floor: frames that are already split, decoded into the fewest fields."""
    decode = msgspec.json.Decoder(_Chunk).decode
    thinking, text, arguments = [], [], []
    for payload in payloads:
        for choice in decode(payload).choices:
            delta = choice.delta
            if delta.content:
                text.append(delta.content)
            elif delta.reasoning_content:
                thinking.append(delta.reasoning_content)
            elif delta.tool_calls:
                arguments.append(delta.tool_calls[0].function.arguments)
    return "".join(thinking), "".join(text), "".join(arguments)


def h11_alone(reads):
    http, parts = h11.Connection(h11.CLIENT), []
    http.send(h11.Request(method="GET", target="/", headers=[("host", "h")]))
    for read in reads:
        http.receive_data(read)
        while (event := http.next_event()) is not h11.NEED_DATA:
            if type(event) is h11.Data:
                parts.append(event.data)
            elif type(event) is h11.EndOfMessage:
                return b"".join(parts)
    return None


def output_of(verdict):
    return verdict.thinking, verdict.text, verdict.tool_calls[0].raw_arguments

"""The pure layers beside their peers, with no socket."""

from collections.abc import Iterator
from functools import partial

import httpx2
from openai._streaming import SSEDecoder as OpenAIDecoder

from sse_machine import SSEDecoder, StreamMachine

from .harness import Row, compare
from .peers import gather, httpx_sse_payloads, msgspec_alone, output_of
from .streams import sample

_STREAMS = {
    "chat": "chat",
    "padded": "chat with random padding",
    "reasoning": "mostly thinking",
    "crlf": "CRLF line ends",
    "large": "one 8 MiB event",
}
_SIZES = {"an event a read": None, "16 KiB reads": 16 * 1024}


def machine_reads(reads):
    machine = StreamMachine()
    for read in reads:
        machine.feed(read)
    return output_of(machine.verdict)


def machine_rows(rounds: int) -> Iterator[Row]:
    cases = [(name, label) for name in ("chat", "padded", "reasoning", "crlf") for label in _SIZES]
    for name, label in [*cases, ("large", "16 KiB reads")]:
        stream = sample(name)
        reads, is_headline = stream.reads(_SIZES[label]), name == "chat"
        peers = {"httpx-sse + msgspec": lambda reads=reads: gather(httpx_sse_payloads(reads))}
        if is_headline:
            payloads = [event[6:-2] for event in stream.events[:-1]]
            peers["msgspec alone, on events already split"] = partial(msgspec_alone, payloads)
        yield from compare(
            f"`StreamMachine`, {_STREAMS[name]}, {label}",
            partial(machine_reads, reads),
            peers,
            expected=stream.output,
            events=1 if name == "large" else len(stream.events),
            rounds=rounds,
        )


def _our_decoder(reads):
    decoder = SSEDecoder()
    return [event.data for read in reads for event in decoder.feed(read)]


def _httpx2_decoder(reads):
    headers = {"content-type": "text/event-stream"}
    request = httpx2.Request("GET", "https://provider.example")
    response = httpx2.Response(200, headers=headers, content=iter(reads), request=request)
    return [event.data for event in httpx2.EventSource(response)]


def _openai_decoder(reads):
    return [event.data for event in OpenAIDecoder().iter_bytes(iter(reads))]


def decoder_rows(rounds: int) -> Iterator[Row]:
    stream = sample("chat")
    for label, size in _SIZES.items():
        reads = stream.reads(size)
        peers = {
            "httpx-sse's decoder": lambda reads=reads: list(httpx_sse_payloads(reads)),
            "httpx2's decoder": partial(_httpx2_decoder, reads),
            "openai's decoder": partial(_openai_decoder, reads),
        }
        yield from compare(
            f"`SSEDecoder`, {label}",
            partial(_our_decoder, reads),
            peers,
            expected=[event[6:-2].decode() for event in stream.events],
            events=len(stream.events),
            rounds=rounds,
        )

"""The streams that are measured, with what a parser must get out of each."""

import json
import os
import random
import string
from dataclasses import dataclass
from functools import cache

from sse_machine.testing import Answer

# In the environment, so that a quick run's servers shorten their streams too.
EVENTS = 40 if os.environ.get("SSE_MACHINE_QUICK_BENCHMARKS") else 2000
_WORDS = ["the", "cache", "is", "cleared", "after", "every", "deploy,", "and", "naïve", "retries"]


@dataclass(frozen=True)
class Sample:
    events: list[bytes]
    output: tuple[str, str, str]  # thinking, text, arguments

    def reads(self, size: int | None) -> list[bytes]:
        """One event a read, or reads of a fixed size."""
        body = b"".join(self.events)
        return [body[at : at + size] for at in range(0, len(body), size)] if size else self.events


def _chunk(delta: dict, finish_reason: str | None = None, **more) -> bytes:
    """The fields and the order of OpenAI's chunks: about 300 bytes."""
    chunk = {
        "id": "chatcmpl-C7xq2LmR9vTn4KdYw8HbZs1PfE6Ju",
        "object": "chat.completion.chunk",
        "created": 1767225600,
        "model": "gpt-4o-2024-08-06",
        "service_tier": "default",
        "system_fingerprint": "fp_5c1e8a77d2",
        "choices": [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}],
        "usage": None,
        **more,
    }
    return f"data: {json.dumps(chunk, ensure_ascii=False, separators=(',', ':'))}\n\n".encode()


def _padded(event: bytes, chance: random.Random) -> bytes:
    """OpenAI and Azure end each chunk with random letters, to hide the length of its token."""
    padding = "".join(chance.choices(string.ascii_letters, k=chance.randrange(16)))
    return event.removesuffix(b"}\n\n") + f',"obfuscation":"{padding}"}}\n\n'.encode()


def chat(thinking: list[str], text: list[str], arguments: list[str]) -> Sample:
    events = [_chunk({"role": "assistant", "content": ""})]
    events += [_chunk({"reasoning_content": delta}) for delta in thinking]
    events += [_chunk({"content": delta}) for delta in text]
    deltas = ['{"text":"', *arguments, '"}']
    function = {"name": "write_file", "arguments": ""}
    fragments = [{"index": 0, "id": "call_1", "type": "function", "function": function}]
    fragments += [{"index": 0, "function": {"arguments": delta}} for delta in deltas]
    events += [_chunk({"tool_calls": [fragment]}) for fragment in fragments]
    usage = {
        "prompt_tokens": 12,
        "completion_tokens": len(events),
        "total_tokens": 12 + len(events),
    }
    events += [_chunk({}, "tool_calls"), _chunk({}, choices=[], usage=usage), b"data: [DONE]\n\n"]
    return Sample(events, ("".join(thinking), "".join(text), "".join(deltas)))


def tokens(count: int) -> list[str]:
    return [f" {word}" for word in random.Random(count).choices(_WORDS, k=count)]


@cache
def sample(name: str) -> Sample:
    text, arguments = tokens(EVENTS * 7 // 10), tokens(EVENTS * 3 // 10)
    if name == "chat":
        return chat([], text, arguments)
    if name == "paced":
        return chat([], text[::2], arguments[::2])
    if name == "short":
        return chat([], text[:10], arguments[:3])
    if name == "short-text":
        answer = Answer("word" * 35, piece_size=4)
        return Sample(answer.events(), ("", answer.text, ""))
    if name == "short-call":
        return chat([], tokens(24), tokens(8))
    if name == "reasoning":
        return chat(tokens(EVENTS * 8 // 10), tokens(EVENTS // 10), tokens(EVENTS // 10))
    if name == "crlf":
        plain = sample("chat")
        return Sample([event.replace(b"\n", b"\r\n") for event in plain.events], plain.output)
    if name == "padded":
        plain, chance = sample("chat"), random.Random(0)
        events = [_padded(event, chance) for event in plain.events[:-1]]
        return Sample([*events, plain.events[-1]], plain.output)
    if name == "large":
        return chat([], ["x" * (8 * 1024 * 1024 * EVENTS // 2000)], [])
    values = {"text": "".join(arguments)}
    answer = Answer("".join(text), tool_calls=[("write_file", values)], piece_size=6)
    return Sample(answer.events(name), ("", answer.text, json.dumps(values, ensure_ascii=False)))


@cache
def repeated() -> Sample:
    """A model that is stuck on one word. It compresses about 300 times."""
    short, count = chat([], [" word"], []), EVENTS * 100
    opening, word, *closing = short.events
    return Sample([opening, *[word] * count, *closing], ("", " word" * count, short.output[2]))

"""Made streams in the shapes that the large providers send, with a realistic mix of lengths.

Each has its provider's own fields, padding and opening and closing events. The mean lengths are
those of some 3,900 public recordings. Most responses are far shorter than the mean, and a few far
longer, so lengths are drawn from a log-normal distribution.
"""

import base64
import json
import math
import random
import string
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from .streams import EVENTS, Sample

_COUNT = EVENTS // 20  # streams of each shape
_SPREAD = 1.1  # of the logarithm of a stream's length
_SENTENCE = "the order was shipped to Zürich on Monday and it should arrive within 3 days ."
_WORDS = _SENTENCE.split()
_PARAMETERS = {
    "type": "object",
    "properties": {"note": {"type": "string", "description": "What to tell the customer."}},
    "required": ["note"],
    "additionalProperties": False,
}


@dataclass(frozen=True)
class Output:
    """One response, in its deltas."""

    thinking: list[str]
    text: list[str]
    arguments: list[str]

    @property
    def tokens(self) -> int:
        return len(self.thinking) + len(self.text) + len(self.arguments)


def _generate_output(
    chance: random.Random, tokens: int, words_per_delta: int, thinks: float
) -> Output:
    """Two responses in five are a tool call. `thinks` is the share that begin with thinking."""

    def some(count: int) -> list[str]:
        return [" " + " ".join(chance.choices(_WORDS, k=words_per_delta)) for _ in range(count)]

    thinking = some(tokens * 3 // 4) if chance.random() < thinks else []
    rest = max(1, tokens - len(thinking))
    if chance.random() < 0.4:
        return Output(thinking, [], ['{"note":"', *some(max(0, rest - 2)), '"}'])
    return Output(thinking, some(rest), [])


def _letters(chance: random.Random, count: int) -> str:
    return "".join(chance.choices(string.ascii_letters + string.digits, k=count))


def _signature(chance: random.Random) -> str:
    return base64.b64encode(chance.randbytes(chance.randrange(200, 900))).decode()


def _compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _chat(
    generated: Output,
    chance: random.Random,
    envelope: dict,
    thought: Callable[[str], dict],
    *,
    every_delta: dict,
    every_choice: dict,
    is_padded: bool = False,
) -> list[str]:
    def chunk(delta: dict | None, reason: str | None = None, **more) -> str:
        choice = {"index": 0, "delta": every_delta | (delta or {}), "finish_reason": reason}
        choices = [] if delta is None else [choice | every_choice]
        padding = {"obfuscation": _letters(chance, chance.randrange(16))} if is_padded else {}
        return f"data: {_compact(envelope | {'choices': choices} | more | padding)}\n\n"

    opening = {"index": 0, "id": f"call_{_letters(chance, 24)}", "type": "function"}
    fragments = [opening | {"function": {"name": "notify", "arguments": ""}}] * bool(
        generated.arguments
    )
    fragments += [{"index": 0, "function": {"arguments": token}} for token in generated.arguments]
    usage = {
        "prompt_tokens": 412,
        "completion_tokens": generated.tokens,
        "total_tokens": 412 + generated.tokens,
        "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 0},
        "completion_tokens_details": {
            "reasoning_tokens": len(generated.thinking),
            "audio_tokens": 0,
        },
    }
    return [
        chunk({"role": "assistant", "content": ""}),
        *(chunk(thought(token)) for token in generated.thinking),
        *(chunk({"content": token}) for token in generated.text),
        *(chunk({"tool_calls": [fragment]}) for fragment in fragments),
        chunk({}, "tool_calls" if fragments else "stop"),
        chunk(None, usage=usage),
        "data: [DONE]\n\n",
    ]


def _envelope(chance: random.Random, prefix: str, model: str, **more) -> dict:
    chunk_id = prefix + _letters(chance, 29)
    return dict(
        id=chunk_id, object="chat.completion.chunk", created=1798600000, model=model, **more
    )


def _openai_chat(generated: Output, chance: random.Random) -> list[str]:
    envelope = _envelope(
        chance, "chatcmpl-", "gpt-5-2025-08-07", service_tier="default", system_fingerprint=None
    )
    choice = {"logprobs": None}
    return _chat(
        generated, chance, envelope, dict, every_delta={}, every_choice=choice, is_padded=True
    )


def _deepseek_chat(generated: Output, chance: random.Random) -> list[str]:
    envelope = _envelope(chance, "", "deepseek-reasoner", system_fingerprint="fp_" + "7" * 40)

    def thought(token: str) -> dict:
        return {"content": None, "reasoning_content": token}

    return _chat(
        generated, chance, envelope, thought, every_delta={}, every_choice={"logprobs": None}
    )


def _openrouter_chat(generated: Output, chance: random.Random) -> list[str]:
    """It gives each delta of thinking twice, the role on every chunk, and comments."""

    def thought(token: str) -> dict:
        detail = {"type": "reasoning.text", "text": token, "format": "unknown", "index": 0}
        return {"reasoning": token, "reasoning_details": [detail]}

    events = _chat(
        generated,
        chance,
        _envelope(chance, "gen-", "z-ai/glm-4.6", provider="Novita"),
        thought,
        every_delta={"role": "assistant", "content": ""},
        every_choice={"native_finish_reason": None, "logprobs": None},
    )
    for location in range(len(events) - 3, 0, -60):
        events.insert(location, ": OPENROUTER PROCESSING\n\n")
    return [": OPENROUTER PROCESSING\n\n", *events]


def _openai_responses(generated: Output, chance: random.Random) -> list[str]:
    """The whole response comes three times, with the request's tools and settings in it."""
    events: list[dict] = []

    def add(kind: str, **fields) -> None:
        events.append({"type": f"response.{kind}", "sequence_number": len(events), **fields})

    def add_deltas(kind: str, tokens: list[str], **fields) -> None:
        for token in tokens:
            add(kind, **fields, delta=token, obfuscation=_letters(chance, chance.randrange(16)))

    tool = {"type": "function", "name": "notify", "parameters": _PARAMETERS, "strict": True}
    unset = "error incomplete_details instructions max_output_tokens previous_response_id user"
    response = {
        "id": f"resp_{_letters(chance, 50)}",
        "object": "response",
        "created_at": 1798600000,
        "status": "in_progress",
        "background": False,
        "model": "gpt-5-2025-08-07",
        "output": [],
        **dict.fromkeys(unset.split()),
        "parallel_tool_calls": True,
        "reasoning": {"effort": "low", "summary": None},
        "service_tier": "auto",
        "store": True,
        "temperature": 1.0,
        "text": {"format": {"type": "text"}},
        "tool_choice": "auto",
        "tools": [tool] * 2,
        "top_p": 1.0,
        "truncation": "disabled",
        "usage": None,
        "metadata": {},
    }
    add("created", response=response)
    add("in_progress", response=response)
    output = []
    if generated.thinking:
        item = {"id": f"rs_{_letters(chance, 50)}", "type": "reasoning", "summary": []}
        location = {"item_id": item["id"], "output_index": 0, "summary_index": 0}
        part = {"type": "summary_text", "text": "".join(generated.thinking)}
        add("output_item.added", output_index=0, item=item)
        add("reasoning_summary_part.added", **location, part=part | {"text": ""})
        add_deltas("reasoning_summary_text.delta", generated.thinking, **location)
        add("reasoning_summary_text.done", **location, text=part["text"])
        add("reasoning_summary_part.done", **location, part=part)
        output.append(item | {"summary": [part], "encrypted_content": _signature(chance)})
        add("output_item.done", output_index=0, item=output[0])
    item = {"id": f"it_{_letters(chance, 50)}", "status": "in_progress"}
    location = {"item_id": item["id"], "output_index": len(output)}
    if generated.arguments:
        item |= {
            "type": "function_call",
            "call_id": f"call_{_letters(chance, 24)}",
            "name": "notify",
        }
        done = {"arguments": "".join(generated.arguments)}
        add("output_item.added", output_index=len(output), item=item | {"arguments": ""})
        add_deltas("function_call_arguments.delta", generated.arguments, **location)
        add("function_call_arguments.done", **location, **done)
    else:
        item |= {"type": "message", "role": "assistant"}
        location["content_index"] = 0
        part = {"type": "output_text", "annotations": [], "text": "".join(generated.text)}
        done = {"content": [part]}
        add("output_item.added", output_index=len(output), item=item | {"content": []})
        add("content_part.added", **location, part=part | {"text": ""})
        add_deltas("output_text.delta", generated.text, **location, logprobs=[])
        add("output_text.done", **location, text=part["text"], logprobs=[])
        add("content_part.done", **location, part=part)
    output.append(item | done | {"status": "completed"})
    add("output_item.done", output_index=len(output) - 1, item=output[-1])
    usage = {
        "input_tokens": 412,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": generated.tokens,
        "output_tokens_details": {"reasoning_tokens": len(generated.thinking)},
        "total_tokens": 412 + generated.tokens,
    }
    add("completed", response=response | {"status": "completed", "output": output, "usage": usage})
    return [f"event: {event['type']}\ndata: {_compact(event)}\n\n" for event in events]


def _anthropic(generated: Output, chance: random.Random) -> list[str]:
    """It pads each event with spaces before its last brace."""
    usage = {"input_tokens": 412, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}
    message = {
        "model": "claude-sonnet-4-5",
        "id": f"msg_{_letters(chance, 24)}",
        "type": "message",
        "role": "assistant",
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": usage | {"output_tokens": 2, "service_tier": "standard"},
    }
    call = {"id": f"toolu_{_letters(chance, 24)}", "name": "notify", "input": {}}
    blocks = [
        ({"type": "thinking", "thinking": ""}, "thinking_delta", "thinking", generated.thinking),
        ({"type": "text", "text": ""}, "text_delta", "text", generated.text),
        ({"type": "tool_use", **call}, "input_json_delta", "partial_json", generated.arguments),
    ]
    events = [{"type": "message_start", "message": message}]
    for index, (block, kind, key, tokens) in enumerate(each for each in blocks if each[3]):
        deltas = [{"type": kind, key: token} for token in tokens]
        if key == "thinking":
            deltas.append({"type": "signature_delta", "signature": _signature(chance)})
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.insert(2, {"type": "ping"})
    ending = {
        "stop_reason": "tool_use" if generated.arguments else "end_turn",
        "stop_sequence": None,
    }
    counts = usage | {"output_tokens": generated.tokens}
    events += [
        {"type": "message_delta", "delta": ending, "usage": counts},
        {"type": "message_stop"},
    ]
    return [
        f"event: {event['type']}\ndata: {_compact(event)[:-1]}{' ' * chance.randrange(16)}}}\n\n"
        for event in events
    ]


def _gemini(generated: Output, chance: random.Random) -> list[str]:
    """A chunk has many tokens and the usage so far, a call is one part, and lines end in CRLF."""
    parts = [{"text": token, "thought": True} for token in generated.thinking]
    parts += [{"text": token} for token in generated.text]
    if generated.arguments:
        call = {"name": "notify", "args": json.loads("".join(generated.arguments))}
        parts.append({"functionCall": call})
    if generated.thinking or generated.arguments:
        parts[-1]["thoughtSignature"] = _signature(chance)
    envelope = {"modelVersion": "gemini-3-flash", "responseId": _letters(chance, 23)}
    events = []
    for count, part in enumerate(parts, 1):
        candidate = {"content": {"parts": [part], "role": "model"}, "index": 0}
        usage = {
            "promptTokenCount": 412,
            "candidatesTokenCount": 20 * count,
            "totalTokenCount": 412 + 20 * count,
            "promptTokensDetails": [{"modality": "TEXT", "tokenCount": 412}],
        }
        if count == len(parts):
            candidate["finishReason"] = "STOP"
        chunk = {"candidates": [candidate], "usageMetadata": usage, **envelope}
        events.append(f"data: {json.dumps(chunk, ensure_ascii=False)}\r\n\r\n")
    return events


@dataclass(frozen=True)
class Shape:
    dialect: str
    write: Callable[[Output, random.Random], list[str]]
    tokens: int  # on average, so that with its other events a stream has the recordings' mean
    words_per_delta: int
    thinks: float


SHAPES = {
    "OpenAI's chat": Shape("chat", _openai_chat, 73, 1, 0),
    "DeepSeek's chat": Shape("chat", _deepseek_chat, 73, 1, 0.6),
    "OpenRouter's long chat": Shape("chat", _openrouter_chat, 340, 1, 0.8),
    "OpenAI's Responses": Shape("responses", _openai_responses, 38, 1, 0.3),
    "Anthropic's Messages": Shape("messages", _anthropic, 18, 3, 0.2),
    "Gemini": Shape("gemini", _gemini, 4, 15, 0.3),
}


@cache
def streams_of(name: str) -> list[Sample]:
    """Their lengths are scaled so that their mean is the shape's."""
    shape, chance = SHAPES[name], random.Random(name)
    weights = [chance.lognormvariate(0, _SPREAD) for _ in range(_COUNT)]
    scale, samples = shape.tokens * _COUNT / math.fsum(weights), []
    for weight in weights:
        generated = _generate_output(
            chance, max(1, round(weight * scale)), shape.words_per_delta, shape.thinks
        )
        output = "".join(generated.thinking), "".join(generated.text), "".join(generated.arguments)
        samples.append(Sample([event.encode() for event in shape.write(generated, chance)], output))
    return samples

"""Builders of chat chunks with the envelope that OpenAI gives them, and the message that its SDK
assembles."""

from sse_machine import Request
from tests.sse_machine.dialects.chat.sdk import build_sdk_client
from tests.support import BASE_URL, BODY, data

A, B = '{"path": "/a"}', '{"path": "/b"}'


def build_request(**fields):
    return Request.streaming(BASE_URL, {**BODY, **fields})


def build_envelope(*choices, id="r1", **fields):
    return data({"id": id, "object": "chat.completion.chunk", "choices": choices, **fields})


def build_chunk(finish=None, chunk_id="r1", choice_index=0, **delta):
    """One chunk with the id `chunk_id`, for the choice at `choice_index`."""
    return build_envelope(
        {"index": choice_index, "delta": delta, "finish_reason": finish}, id=chunk_id
    )


def build_fragment(arguments, index=0, name=None, **fields):
    function = {"arguments": arguments, **({"name": name} if name else {})}
    return {"index": index, "function": function, **fields}


def build_call_start(arguments=A, id="c1", index=0, name="remove", **fields):
    return build_fragment(arguments, index, name, **{"id": id, "type": "function", **fields})


def build_call_chunk(*fragments, **options):
    return build_chunk(tool_calls=fragments, **options)


def assemble_message(body):
    with build_sdk_client(body).chat.completions.stream(model="m", messages=[]) as stream:
        stream.until_done()
        return stream.current_completion_snapshot.choices[0].message


HELLO = build_chunk(role="assistant", content="Hi.")
END = build_chunk("tool_calls")

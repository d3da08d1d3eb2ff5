"""Builders of Ollama's lines. They share no code with the product's script."""

import json
from functools import partial

from sse_machine import Request
from tests import support
from tests.support import BASE_URL, TOOLS

BODY = {"model": "m", "messages": [], "tools": TOOLS, "options": {"num_predict": 99}}
REQUEST = Request(BASE_URL, BODY, dialect="ollama")
NON_STREAMING_REQUEST = Request.whole(BASE_URL, BODY, dialect="ollama")
validate_response = partial(support.validate_response, request=REQUEST)

ENVELOPE = {"model": "m", "created_at": "2026-01-01T00:00:00Z"}


def encode_line(fields):
    return json.dumps(fields).encode() + b"\n"


def build_line(top=None, **message):
    message = {"role": "assistant", "content": "", **message}
    return encode_line({**ENVELOPE, "message": message, "done": False, **(top or {})})


def build_text(delta, **top):
    return build_line(top, content=delta)


def build_entry(name="remove", **fields):
    return {"function": {"name": name, **fields}}


def build_calls(*entries, **top):
    return build_line(top, tool_calls=list(entries))


def build_done(reason="stop", **top):
    return build_line({"done": True, "done_reason": reason, **top})


REMOVE = build_entry(arguments={"path": "/a"})
CALL = build_calls(REMOVE)
DONE = build_done()

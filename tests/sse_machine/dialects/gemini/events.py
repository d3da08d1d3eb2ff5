"""Builders of Gemini's chunks. They share no code with the product's script."""

from functools import partial

from sse_machine import Request
from tests import support
from tests.support import BASE_URL, data

SCHEMA = {"type": "OBJECT", "properties": {"path": {"type": "STRING"}}, "required": ["path"]}
BODY = {
    "contents": [{"role": "user", "parts": [{"text": "Go."}]}],
    "tools": [{"functionDeclarations": [{"name": "rm", "parameters": SCHEMA}]}],
    "generationConfig": {"maxOutputTokens": 99},
}
REQUEST = Request(BASE_URL, BODY, dialect="gemini", model="m")
NON_STREAMING_REQUEST = Request.whole(BASE_URL, BODY, dialect="gemini", model="m")
validate_response = partial(support.validate_response, request=REQUEST)

CODE = {"executableCode": {"language": "PYTHON", "code": "print(1)"}}
RESULT = {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "1\n"}}
SIGNED = {"thoughtSignature": "c2lnbmVk"}


def build_candidate(*parts, **fields):
    return {"content": {"role": "model", "parts": list(parts)}, **fields}


def build_chunk(*parts, top=None, **fields):
    return data({"candidates": [build_candidate(*parts, **fields)], **(top or {})})


def build_text(value, **fields):
    return build_chunk({"text": value, **fields})


def build_function_call(name="rm", **fields):
    return {"functionCall": {"name": name, **fields}}


def build_finish(reason="STOP", *parts, **options):
    return build_chunk(*parts or [{"text": ""}], finishReason=reason, **options)


def build_usage(**counts):
    return {"usageMetadata": {f"{key}TokenCount": count for key, count in counts.items()}}


def build_partial_arg(path, **fields):
    return {"jsonPath": path, **fields}


def build_open_string(path, value, **fields):
    """A partial argument that leaves its string open."""
    return build_partial_arg(path, stringValue=value, willContinue=True, **fields)


def build_args_chunk(*sent, **fields):
    return build_chunk(
        {"functionCall": {"partialArgs": list(sent), "willContinue": True, **fields}}
    )


RM = build_function_call(args={"path": "/a"})
CALL = build_chunk(RM)
STOP = build_finish()
OPEN = build_chunk(build_function_call(willContinue=True))
CLOSE = build_chunk({"functionCall": {}})

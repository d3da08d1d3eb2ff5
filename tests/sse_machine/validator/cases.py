"""Requests with each constraint in each dialect, and the verdict on a scripted response."""

import pytest

from sse_machine import Request
from sse_machine._dialects import find_dialect
from sse_machine._dialects.tool_format import Function
from tests.support import ALL_DIALECTS, BASE_URL, PATH_SCHEMA, validate_response

each_dialect = pytest.mark.parametrize("dialect", ALL_DIALECTS)
each_mode = pytest.mark.parametrize("streamed", [True, False], ids=["streaming", "non-streaming"])

OPTIONAL_SCHEMA = {"type": "object", "properties": {"scope": {"type": "string"}}}
FUNCTIONS = [Function("remove", "", PATH_SCHEMA), Function("clear_cache", "", OPTIONAL_SCHEMA)]
JSON_SCHEMA = {"type": "json_schema", "schema": {"type": "object"}}
JSON_FIELDS = {
    "chat": {"response_format": {"type": "json_object"}},
    "messages": {"output_config": {"format": JSON_SCHEMA}},
    "responses": {"text": {"format": JSON_SCHEMA}},
    "gemini": {"generationConfig": {"responseMimeType": "application/json"}},
    "converse": {"outputConfig": {"textFormat": JSON_SCHEMA}},
    "ollama": {"format": {"type": "object"}},
    "interactions": {"response_format": {"type": "text", "mime_type": "application/json"}},
    "cohere": {"response_format": {"type": "json_object"}},
}
FORCING_FIELDS = {
    "chat": {"tool_choice": "required"},
    "messages": {"tool_choice": {"type": "any"}},
    "responses": {"tool_choice": "required"},
    "gemini": {"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}},
    "converse": {"toolConfig": {"toolChoice": {"any": {}}}},
    "interactions": {"generation_config": {"tool_choice": "any"}},
    "cohere": {"tool_choice": "REQUIRED"},
}
FORBIDDING_FIELDS = {
    "chat": {"tool_choice": "none"},
    "messages": {"tool_choice": {"type": "none"}},
    "responses": {"tool_choice": "none"},
    "gemini": {"toolConfig": {"functionCallingConfig": {"mode": "NONE"}}},
    "interactions": {"generation_config": {"tool_choice": "none"}},
    "cohere": {"tool_choice": "NONE"},
}
_SERIAL_CHOICE = {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}
SERIAL_FIELDS = {
    "chat": {"parallel_tool_calls": False},
    "messages": _SERIAL_CHOICE,
    "responses": {"parallel_tool_calls": False},
    "converse": {"additionalModelRequestFields": _SERIAL_CHOICE},
}


def build_request(dialect, streamed=True, fields=None, functions=FUNCTIONS, base_url=BASE_URL):
    definition = find_dialect(dialect)
    body = definition.requests.prompt("Go.")
    if functions:
        body |= definition.tools.build_request_fields(definition.tools.declare(functions))
    for key, value in (fields or {}).items():
        body[key] = body[key] | value if isinstance(body.get(key), dict) else value
    build = Request.streaming if streamed else Request.whole
    return build(base_url, body, dialect=dialect, model="m")


def validate(answer, dialect="chat", streamed=True, fields=None, functions=FUNCTIONS, **options):
    body = answer.stream(dialect) if streamed else answer.document(dialect)
    return validate_response(
        body, request=build_request(dialect, streamed, fields, functions), **options
    )


def get_rule(*arguments, **options):
    return validate(*arguments, **options).observation.rule

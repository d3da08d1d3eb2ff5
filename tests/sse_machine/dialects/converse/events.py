"""Builders of AWS's frames and of Converse events. They share no code with the product's writer."""

import json
import struct
from functools import partial
from zlib import crc32

from sse_machine import Request
from tests import support
from tests.support import BASE_URL, PATH_SCHEMA

TOOLS = [
    {"toolSpec": {"name": "needs", "inputSchema": {"json": PATH_SCHEMA}}},
    {"toolSpec": {"name": "may", "inputSchema": {"json": {**PATH_SCHEMA, "required": []}}}},
    {"toolSpec": {"name": "odd", "inputSchema": {"json": "text"}}},
    {"cachePoint": {"type": "default"}},
]
BODY = {"toolConfig": {"tools": TOOLS}, "inferenceConfig": {"maxTokens": 99}}
REQUEST = Request(BASE_URL, BODY, dialect="converse", model="m")
validate_response = partial(support.validate_response, request=REQUEST)


def build_prelude(total, headers_size):
    lengths = struct.pack(">II", total, headers_size)
    return lengths + struct.pack(">I", crc32(lengths))


def build_frame(headers, payload=b"{}"):
    message = build_prelude(16 + len(headers) + len(payload), len(headers)) + headers + payload
    return message + struct.pack(">I", crc32(message))


def encode_headers(**headers):
    pairs = [
        (f":{key.replace('_', '-')}".encode(), value.encode()) for key, value in headers.items()
    ]
    return b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value
        for name, value in pairs
    )


def build_event(name, /, **fields):
    return build_frame(
        encode_headers(event_type=name, message_type="event"), json.dumps(fields).encode()
    )


def build_start(index=0, **fields):
    return build_event("contentBlockStart", contentBlockIndex=index, start=fields)


def build_delta(index=0, **fields):
    return build_event("contentBlockDelta", contentBlockIndex=index, delta=fields, p="abc")


def build_stop(index=0):
    return build_event("contentBlockStop", contentBlockIndex=index)


def build_tool_use(index=0, **fields):
    return build_start(index, toolUse={"toolUseId": "c1", "name": "rm", **fields})


def build_fragment(text, index=0):
    return build_delta(index, toolUse={"input": text})


def build_message_stop(reason="tool_use"):
    return build_event("messageStop", stopReason=reason)


def build_metadata(**usage):
    return build_event("metadata", usage=usage)


START_EVENT = build_event("messageStart", role="assistant")
COMPLETE_CALL = build_tool_use() + build_fragment('{"a": 1}') + build_stop()
END_EVENTS = build_message_stop() + build_metadata(outputTokens=5)

"""Fuzzes `replay`'s importers: HAR, cassettes, mitmproxy flows and curl's output.

An input is a file. After `flows `, it is JSON that is converted to netstrings, whose lengths no
mutation would keep. After `body `, it is a response body that is saved in each format.
"""

import base64
import json
from contextlib import suppress

import yaml

from io_bindings._replay.files import read_exchange, read_traffic
from io_bindings._replay.validation import validate_exchange, validate_traffic
from sse_machine import Policy
from sse_machine._stored.validation import CannotValidate, ReplayOptions
from tests.fuzzing.invariants import check_verdict
from tests.support import ANSWER, BASE_URL, BODY, ROOT

_URL = f"{BASE_URL}/chat/completions"
_REQUEST_BODY = json.dumps({**BODY, "stream": True})
_OPTIONS = ReplayOptions(Policy())


def replay_file(data):
    """Return the verdicts. A file is rejected only by an error of ours, which names the cause."""
    try:
        if (traffic := read_traffic(data)) is None:
            verdicts = [validate_exchange(read_exchange(data), _OPTIONS)]
        else:
            verdicts = [call.verdict for call in validate_traffic(traffic, _OPTIONS)]
    except ValueError as error:
        if type(error) is not ValueError and not isinstance(error, CannotValidate):
            raise
        return []
    for verdict in filter(None, verdicts):
        check_verdict([verdict])
    return verdicts


def fuzz_importers(data):
    kind, _, content = data.partition(b" ")
    if kind == b"body":
        first, *others = (replay_file(file) for file in _save_in_each_format(content))
        for verdicts in others:
            assert [*map(_summarize, verdicts)] == [*map(_summarize, first)]
        return
    if kind == b"flows":
        with suppress(ValueError, RecursionError):
            data = _encode_netstring(json.loads(content))
    replay_file(data)


def _summarize(verdict):
    return verdict and (verdict.failure, verdict.text, verdict.tool_calls)


def _encode_netstring(value):
    match value:
        case dict():
            payload, tag = b"".join(_encode_netstring(x) for xs in value.items() for x in xs), b"}"
        case list():
            payload, tag = b"".join(map(_encode_netstring, value)), b"]"
        case None:
            payload, tag = b"", b"~"
        case _:
            payload, tag = str(value).encode(errors="surrogateescape"), b","
    return b"%d:%b%b" % (len(payload), payload, tag)


def _build_flow(body):
    address = {"scheme": "https", "host": "models.example", "port": 443}
    request = {"method": "POST", "path": "/v1/chat/completions", "content": _REQUEST_BODY}
    response = {"status_code": 200, "http_version": "HTTP/1.1", "headers": [["server", "a"]]}
    return {
        "type": "http",
        "error": None,
        "request": request | address | {"headers": []},
        "response": response | {"content": body.decode(errors="surrogateescape")},
    }


def _save_in_each_format(body):
    entry = {
        "request": {"method": "POST", "url": _URL, "postData": {"text": _REQUEST_BODY}},
        "response": {
            "status": 200,
            "content": {"text": base64.b64encode(body).decode(), "encoding": "base64"},
        },
    }
    yield json.dumps({"log": {"entries": [entry]}}).encode()
    yield _encode_netstring(_build_flow(body))
    request = {"method": "POST", "uri": _URL, "body": _REQUEST_BODY}
    for dump, string in ((json.dumps, body.decode(errors="surrogateescape")), (_dump_yaml, body)):
        response = {"status": {"code": 200}, "body": {"string": string}}
        yield dump({"interactions": [{"request": request, "response": response}]}).encode()


def _dump_yaml(document):
    return yaml.dump(document, Dumper=yaml.CSafeDumper)


def build_importer_seeds():
    seeds = [
        b"body " + ANSWER.stream(),
        b"flows " + json.dumps(_build_flow(ANSWER.stream())).encode(),
    ]
    seeds += _save_in_each_format(ANSWER.stream())
    for path in sorted((ROOT / "tests/data/saved").iterdir()):
        data = path.read_bytes()
        if path.suffix == ".har":  # on one line, for the JSON mutations, and small, for speed
            entries = json.loads(data)["log"]["entries"]
            seeds += [json.dumps({"log": {"entries": [entry]}}).encode() for entry in entries]
        else:
            seeds.append(json.dumps(json.loads(data)).encode() if path.suffix == ".json" else data)
    return seeds

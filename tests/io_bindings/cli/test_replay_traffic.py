"""Replay of what other programs save. scripts/save_samples.py makes the samples with them."""

import base64
import gzip
import json
import re

import pytest

from io_bindings._replay.files import read_exchange, read_traffic
from sse_machine import Request
from sse_machine._dialects import NAMES, find_dialect
from sse_machine.testing import Answer
from sse_machine.testing._writing import BodyWriter
from tests.support import ANSWER, BASE_URL, BODY, DONE, ROOT

SAMPLES = ROOT / "tests/data/saved"
TEXT = "Süß * 東京 €"
STREAM = ANSWER.stream()
CHAT = f"{BASE_URL}/chat/completions"
REQUEST_BODY = {"model": "m", "stream": True}
# The samples' first three exchanges are a page, an image and an embedding.
EXPECTED_OUTCOMES = {
    4: "released",
    5: "missing_end_marker",
    6: "released",
    7: "released",
    8: "released",
    9: "http_status",
}
VARIANTS = {
    "as it is": lambda data: data,
    "BOM": lambda data: b"\xef\xbb\xbf" + data,
    "CRLF": lambda data: re.sub(rb"\r?\n", b"\r\n", data),
    "LF and blank lines": lambda data: b"\n" + data.replace(b"\r\n", b"\n") + b"\n\n",
    "trailing spaces": lambda data: re.sub(rb"(?<=[^\r\n])(?=\r?\n)", b" ", data),
}


def read_sample(name):
    return (SAMPLES / name).read_bytes()


@pytest.fixture
def replay(cli):
    return lambda data, *flags: cli("replay", "-", *flags, input=data)


def get_outcome(verdict):
    return verdict["failure"] or verdict["state"]


def get_outcomes(result):
    return {
        call["entry"]: call["not_judged"] or get_outcome(call["verdict"])
        for call in json.loads(result.stdout)
    }


def build_entry(
    body=STREAM, sent=REQUEST_BODY, url=CHAT, method="POST", headers=(), content=(), **response
):
    posted = {"postData": {"text": json.dumps(sent)}} if sent else {}
    encoded = {"text": base64.b64encode(body).decode(), "encoding": "base64"}
    return {
        "request": {"method": method, "url": url, **posted},
        "response": {
            "status": 200,
            "httpVersion": "h2",
            "headers": [{"name": name, "value": value} for name, value in dict(headers).items()],
            "content": dict(content) or encoded,
            **response,
        },
    }


def build_har(*entries):
    return json.dumps({"log": {"entries": entries}}).encode()


@pytest.mark.parametrize(
    "name",
    [
        *("chromium.har", "mitmproxy.har", "mitmproxy.flows"),
        *("vcrpy-requests.yaml", "vcrpy-httpx.yaml", "vcrpy-decoded.yaml"),
    ],
)
def test_each_model_call_is_validated_and_other_traffic_is_not(replay, name):
    for variant in ["as it is", "BOM"] if name.endswith("flows") else VARIANTS:
        result = replay(VARIANTS[variant](read_sample(name)), "--json")
        found = get_outcomes(result)
        # No program keeps the body of the last call, whose connection drops. vcrpy omits the call.
        assert name.startswith(
            ("vcrpy", "cassetter")
        ) or "not hold the response's body" in found.pop(10)
        assert (result.exit_code, found) == (1, EXPECTED_OUTCOMES), variant
        assert {call["verdict"]["text"] for call in json.loads(result.stdout)[:5]} == {TEXT}


def test_text_output_has_a_line_for_each_valid_call_and_the_evidence_for_each_rejected_one(replay):
    output = replay(read_sample("chromium.har")).stdout
    assert "#4 POST http://127.0.0.1:8089/v1/chat/completions\nRELEASED by done_marker" in output
    assert output.count("What to do") == 2 and "NOT JUDGED: the connection failed" in output
    assert output.endswith("Model calls: 4 ok, 2 rejected, 1 not judged.\n")
    result = replay(read_sample("vcrpy.json"))
    assert result.exit_code == 0 and 'pay {"to": "Zoë"}' in result.stdout


@pytest.mark.parametrize(
    ("name", "expected", "text"),
    [
        ("curl-meter.txt", "released", f"{TEXT} " * 30),
        ("curl-http2.txt", "released", f"{TEXT} " * 30),
        ("curl-include.txt", "released", TEXT),
        ("curl-whole.txt", "released", TEXT),
        ("curl-gzip.txt", "released", TEXT),
        ("curl-dropped.txt", "read_error", TEXT),
        ("mitmproxy-raw.txt", "released", TEXT),
        ("mitmproxy-raw_response.txt", "released", TEXT),
    ],
    ids=range(8),
)
def test_one_saved_response_is_read_in_the_dialect_of_its_path(replay, name, expected, text):
    for variant in VARIANTS if name.startswith("curl") else ["as it is", "BOM"]:
        verdict = json.loads(replay(VARIANTS[variant](read_sample(name)), "--json").stdout)
        assert (get_outcome(verdict), verdict["text"]) == (expected, text), variant


VERBOSE = b"> POST /v1/chat/completions HTTP/1.1\r\n> \r\n< HTTP/1.1 200 OK\r\n< \r\n"
# The meters of curl 7.88 and 8.23, which differ in width.
METERS = [
    b"\r  0     0    0     0    0     0      0      0 --:--:-- --:--:-- --:--:--     0",
    b"\r  0      0   0      0   0      0      0      0                              0",
]
TITLE = b"  % Total    % Received % Xferd\n    Dload  Upload  Total   Spent   Left   Speed\n"


@pytest.mark.parametrize("meter", METERS, ids=range(2))
def test_curl_info_lines_may_appear_anywhere_in_the_body(meter):
    body = Answer("1 * 2 * < HTTP/1.1 200 { [5 bytes", piece_size=99).stream()
    info_lines = b"{ [5 bytes data]\n" + meter + b"\n* Connection #0 to host a left intact\n"
    for offset in range(len(body) + 1):
        middle = (
            body[: offset // 2] + meter + body[offset // 2 : offset] + info_lines + body[offset:]
        )
        assert read_exchange(TITLE + meter + VERBOSE + middle).response.body == body, offset


@pytest.mark.parametrize("body", [b"\n\n{}", b"\r\n{}", b"}* \0\0\0\x9a\r:content-type"])
def test_curls_output_loses_no_byte_of_the_body(body):
    assert read_exchange(VERBOSE + body).response.body == body


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (TITLE + METERS[0] + b"\n" + STREAM, "released"),
        (
            b"$ curl -v\n> CONNECT a:443 HTTP/1.1\n< HTTP/1.1 200\n<\n" + VERBOSE + STREAM,
            "released",
        ),
        (b"< HTTP/1.1 307 X\n< location: /\n<\n" + VERBOSE + STREAM, "released"),
        (b"< HTTP/2 200\n<\n\x1b[1m" + STREAM, "released"),
        (VERBOSE + b"* transfer closed with outstanding read data remaining\n", "read_error"),
        (VERBOSE.replace(b"chat/completions", b"ask") + STREAM, "released"),
        (VERBOSE + b"<html>", "not_event_stream"),
        (b'{"error": {"message": "Overloaded."}}', "provider_error"),
        (b": ping\n\n", "not_event_stream"),
        (b"data: ping\n\n" + STREAM, "released"),
        (b"HTTP/1.1 200 OK\ncontent-length: 5\n\n" + ANSWER.document(), "released"),
        (b"POST /v1/chat/completions HTTP/1.1\n\n\nHTTP/1.1 200 OK\n\n" + STREAM, "released"),
        (
            b'POST /ask HTTP/1.1\n\n{"stream":true}\nHTTP/2 200\n\n{"choices":[]}',
            "not_event_stream",
        ),
    ],
    ids=range(13),
)
def test_other_ways_to_save_one_response(replay, data, expected):
    assert get_outcome(json.loads(replay(data, "--json").stdout)) == expected


def test_flags_override_a_saved_request(replay):
    assert (
        "give --dialect messages"
        in replay(read_sample("curl-gzip.txt"), "--dialect", "chat").stderr
    )
    raw = read_sample("mitmproxy-raw.txt")
    assert replay(raw, "--contract", "--base-url", BASE_URL).exit_code == 0
    assert "https URL" in replay(raw, "--contract").stderr


@pytest.mark.parametrize("dialect", NAMES)
@pytest.mark.parametrize("streamed", [True, False])
def test_every_dialect_is_found_by_its_request(replay, dialect, streamed):
    make = Request.streaming if streamed else Request.whole
    body = {"model": "m", **find_dialect(dialect).requests.prompt("Hi")}
    request = make(BASE_URL, body, dialect=dialect)
    complete = ANSWER.stream(dialect) if streamed else ANSWER.document(dialect)
    kind = {"content-type": BodyWriter(dialect).stream_type if streamed else "application/json"}
    entries = [
        build_entry(saved, sent, request.url, headers=kind)
        for sent in (json.loads(request.content), None)
        for saved in (complete, complete[: len(complete) // 2])
    ]
    found = get_outcomes(replay(build_har(*entries), "--json"))
    assert [each == "released" for each in found.values()] == [True, False, True, False]


def test_a_retrieved_response_is_validated_too(replay):
    url, document, stream = f"{BASE_URL}/responses/resp_1", ANSWER.document, ANSWER.stream
    data = build_har(
        build_entry(document("responses"), None, url, "GET"),
        build_entry(stream("responses")[:-99], None, f"{url}?stream=true", "GET"),
        build_entry(b'{"survey": 1}', None, "https://a.test/responses/1", "GET"),
    )
    assert get_outcomes(replay(data, "--json")) == {1: "released", 2: "invalid_frame"}
    verbose = VERBOSE.replace(b"POST /v1/chat/completions", b"GET /v1/responses/resp_1")
    assert replay(verbose + document("responses")).exit_code == 0


TOKEN_LIMIT_STREAM = Answer(thinking="Hm.", hit_token_limit=True).stream()
LATIN = Answer("é").stream().decode()
TWO_CHOICES = json.loads(ANSWER.document())
TWO_CHOICES["choices"].append(TWO_CHOICES["choices"][0] | {"index": 1})


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        (build_entry(TOKEN_LIMIT_STREAM), "completed"),
        (build_entry(TOKEN_LIMIT_STREAM, REQUEST_BODY | BODY), "truncated_by_provider"),
        (build_entry(ANSWER.document()), "not_event_stream"),
        (build_entry(json.dumps(TWO_CHOICES).encode(), {"model": "m", "n": 2}), "released"),
        (build_entry(gzip.compress(STREAM)), "released"),
        (
            build_entry(gzip.compress(STREAM)[:99], headers={"Content-Encoding": "gzip"}),
            "read_error",
        ),
        (build_entry(headers={"content-encoding": "br"}), "released"),
        (build_entry(b"\x8b\xff", headers={"content-encoding": "br"}), "compressed with br"),
        (
            build_entry(ANSWER.document(), {"model": "m"}, headers={"content-length": "9999"}),
            "released",
        ),
        (build_entry(STREAM[:-20], _error="net::ERR_CONNECTION_RESET"), "read_error"),
        (build_entry(STREAM, _error="net::ERR_ABORTED"), "released"),
        (build_entry(content={"text": STREAM[:900].decode(), "size": 9999}), "only a part"),
        (build_entry(content={"text": LATIN, "size": len(LATIN)}), "completed"),
        (build_entry(content={"text": 'data: {"a": "\ud83d', "size": 14}), "invalid_frame"),
        (build_entry(b"", status=0), "no response"),
        (build_entry(b"", status=503), "http_status"),
        (build_entry(b"", None, status=503), "http_status"),
        (build_entry(b"", None, "wss://a.test/v1/responses", "GET", status=101), "not one that"),
        (build_entry(sent=BODY, url="https://a.test/ask"), "not one that"),
        (build_entry(b"", status=307, headers={"location": "/v2"}), None),
        (build_entry(b"", None, method="OPTIONS", status=204), None),
        (build_entry(b'{"sent": true}', {"messages": []}, "https://a.test/api/chat"), None),
        (build_entry(b'{"sent": true}', None, "https://a.test/threads/1/messages"), None),
        (build_entry(url="http://[/a", sent=None), None),
    ],
    ids=range(24),
)
def test_a_call_is_validated_by_its_own_request_and_by_what_the_file_kept(replay, saved, expected):
    result = replay(build_har(build_entry(), saved), "--json")
    found = get_outcomes(result)
    assert expected in found[2] if expected else 2 not in found
    assert result.exit_code == (0 if expected in (None, "released", "completed") else 1)


def test_the_policy_and_the_contract_apply_to_each_call(replay):
    sent = BODY | REQUEST_BODY | {"stream_options": {"include_usage": True}}
    unterminated = STREAM.removesuffix(DONE)
    sized = {"headers": {"content-length": str(len(unterminated))}, "httpVersion": "HTTP/1.1"}
    plain = CHAT.replace("https", "http")
    data = build_har(
        *[build_entry(unterminated, sent, url, **sized) for url in (CHAT, plain)],
        build_entry(unterminated, sent),
    )
    found = get_outcomes(replay(data, "--contract", "--json"))
    assert [*found.values()] == ["released", "missing_end_marker", "missing_end_marker"]
    assert replay(build_har(build_entry(TOKEN_LIMIT_STREAM)), "--complete-text").exit_code == 1


def test_a_url_is_shown_without_its_keys_and_escapes(replay):
    url = "https://me:SECRET@a.test/\x1b[2J/chat/completions?key=SECRET"
    for flags in ([], ["--json"]):
        output = replay(build_har(build_entry(url=url)), *flags).stdout
        assert "https://a.test/" in output and "SECRET" not in output and "\x1b" not in output


def test_a_cassette_may_have_aliases_python_tags_and_older_names(replay):
    def binary(data):
        return f"!!binary {base64.b64encode(data).decode()}"

    cassette = f"""
version: 1
interactions:
- request:
    method: post
    uri: &uri {CHAT}
    body: {binary(gzip.compress(json.dumps(REQUEST_BODY | BODY).encode()))}
    headers: {{Content-Encoding: [gzip]}}
  response: {{status_code: 200, content: {binary(TOKEN_LIMIT_STREAM)}, headers: {{a: b}}}}
- request:
    method: !!python/unicode POST
    uri: *uri
    body: !!python/object/apply:os.abort {{args: []}}
  response: {{status: {{code: 200}}, body: {{string: {binary(STREAM)}}}}}
"""
    assert get_outcomes(replay(cassette, "--json")) == {1: "truncated_by_provider", 2: "released"}


@pytest.mark.parametrize("name", ["cassetter.yaml", "cassetter.toml"])
# A trailing space inside a YAML block scalar would be a change to the body.
@pytest.mark.parametrize("variant", [each for each in VARIANTS if each != "trailing spaces"])
def test_cassetter_text_json_binary_and_compressed_bodies_are_validated(replay, name, variant):
    result = replay(VARIANTS[variant](read_sample(name)), "--json")
    # cassetter sorts the interactions by method and URL.
    assert get_outcomes(result) == {
        **dict.fromkeys((3, 4, 8, 9), "released"),
        5: "missing_end_marker",
        6: "http_status",
    }
    verdicts = [call["verdict"] for call in json.loads(result.stdout) if call["entry"] != 6]
    assert {verdict["text"] for verdict in verdicts} == {TEXT}


def test_a_cassetter_json_body_keeps_its_types():
    cassette = b"""
interactions:
- request:
    method: POST
    uri: /a
    body:
      type: json
      content: {1: [1, "1", -1.5e+300, true, "true", null, "null", "", no, 2026-01-01, 1:2, 012]}
  response: {status: 200, headers: {retry-after: [5]}, body: {type: text, content: 12}}
"""
    [exchange] = read_traffic(cassette)
    expected = [1, "1", -1.5e300, True, "true", None, "null", "", "no", "2026-01-01", "1:2", "012"]
    assert exchange.request.body == json.dumps({"1": expected}, separators=(",", ":")).encode()
    assert exchange.response.body == b"12"
    assert dict(exchange.response.head.headers) == {"retry-after": "5"}


def test_a_model_websocket_in_a_cassette_is_listed_as_not_validated(replay):
    sockets = b"ws_interactions:\n- uri: wss://a.test/v1/responses\n- uri: wss://a.test/ticker\n"
    found = get_outcomes(replay(read_sample("cassetter.yaml") + sockets, "--json"))
    assert "not one that" in found[10] and 11 not in found


@pytest.mark.parametrize(
    ("cassette", "recorder"),
    [
        (
            "---\nversion: 2\ninteractions:\n  - id: 0\n    request: {url: /a, method: POST}\n"
            "    response: {body: a, status: 200 OK, code: 200}",
            "go-vcr",
        ),
        ("---\nhttp_interactions:\n- request: {method: post, uri: /a}", "Ruby's VCR"),
        ('{"http_interactions": [], "recorded_with": "betamax/0.9.0"}', "Betamax"),
        ("-\n    request: {method: POST, url: /a}", "another recorder"),
        ('[{"request": {"method": "post", "url": "/a"}}]', "another recorder"),
        ("!tape\ninteractions:\n- response: {status: 200, body: a}", "another recorder"),
    ],
)
def test_a_cassette_of_another_recorder_is_named_as_unsupported(replay, cassette, recorder):
    result = replay(cassette)
    assert result.exit_code == 2 and "unsupported" in result.stderr and recorder in result.stderr


def test_flows_of_other_kinds_and_without_a_response(replay):
    flows = read_sample("mitmproxy.flows")
    valid = [*re.finditer(rb"8:response;([0-9]+):", flows)][3]
    end = valid.end() + int(valid[1]) + 1
    # Padding keeps the flow's length.
    padding_size = end - valid.start(1) - len(b"0:~1:x;") - len(valid[1]) - 2
    without_response = (
        flows[: valid.start(1)]
        + b"0:~1:x;%d:%b," % (padding_size, b"x" * padding_size)
        + flows[end:]
    )
    found = get_outcomes(replay(b"13:4:type;3:tcp;}" + without_response, "--json"))
    assert "no response" in found[4] and found[6] == "released"


FORMATS_HINT = "replay takes a response's body"
BOMB = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", FORMATS_HINT),
        (b"\n \n", FORMATS_HINT),
        (b"<html>Bad gateway</html>", FORMATS_HINT),
        (b"PK\x03\x04", FORMATS_HINT),
        (gzip.compress(build_har(build_entry())), FORMATS_HINT),
        (json.dumps(BODY).encode(), FORMATS_HINT),
        (b"[%b]" % ANSWER.document(), FORMATS_HINT),
        (VERBOSE + b"[%b]" % ANSWER.document("gemini"), FORMATS_HINT),
        (b'{"level": "info"}\n' + ANSWER.document() + b"\n", FORMATS_HINT),
        (b"12:00 a log\n" + STREAM, FORMATS_HINT),
        (build_har(), FORMATS_HINT),
        (build_har(build_entry(url="https://a.test/", method="GET")), FORMATS_HINT),
        (build_har(build_entry(b"")), "no model call in this file can be validated. For #1 POST"),
        (build_har(build_entry())[:-9], "the HAR file is malformed"),
        (build_har({"request": 1}), "$.log.entries[0].request"),
        (b'{"log": ' + b"[" * 100_000, "the HAR file is malformed"),
        (b"interactions: []", FORMATS_HINT),
        (b"interactions: [", "the cassette is malformed"),
        (b"interactions: " + b"[" * 500, "nested too deeply"),
        (read_sample("cassetter.toml")[:-9], "the cassette is malformed"),
        (
            read_sample("cassetter.yaml").replace(b"type: text", b"type: binary"),
            "cassette is malformed",
        ),
        (read_sample("cassetter.yaml").replace(b"type: text", b"type: other"), "'other'"),
        (b"interactions: *a", "no anchor"),
        (f"interactions: &a0 []\n{BOMB}".encode(), "its aliases make it"),
        (read_sample("vcrpy-httpx.yaml") * 2, "a key twice"),
        (b"interactions: []\n---\ninteractions: []", "several YAML documents"),
        (read_sample("mitmproxy.flows")[:-9], "mitmproxy file is truncated or altered"),
        (
            read_sample("mitmproxy.flows").replace(b"\n", b"\r\n"),
            "mitmproxy file is truncated or altered",
        ),
        (
            read_sample("mitmproxy-raw.txt").partition(b"HTTP/1.1 200")[0],
            "a request with no response",
        ),
        (read_sample("curl-no-body.txt"), "does not hold the response's body"),
        (b"HTTP/2 200\r\n\r\n", "does not hold the response's body"),
        (VERBOSE[:-4], "ends inside the HTTP headers"),
        (read_sample("curl-gzip.txt") + read_sample("curl-dropped.txt"), "several responses"),
        ((b"HTTP/2 200\r\n\r\n" + STREAM) * 2, "several responses"),
    ],
    ids=range(34),
)
def test_a_file_with_no_response_exits_2_and_says_why(replay, data, message):
    result = replay(data)
    assert (result.exit_code, result.stdout) == (2, "") and message in result.stderr


def test_traffic_takes_no_flag_about_the_request(replay):
    result = replay(build_har(build_entry()), "--dialect", "chat")
    assert result.exit_code == 2 and "holds its own requests" in result.stderr

import gzip
import json

import pytest

from sse_machine.testing import Answer
from tests.support import (
    ALL_DIALECTS,
    ANSWER,
    BASE_URL,
    BODY,
    DIALECTS,
    DONE,
    FINISH,
    ROOT,
    STOP,
    call,
    text,
)

COMPLETE, UNTERMINATED = ANSWER.stream(), ANSWER.stream().removesuffix(DONE)
CAPTURE = ROOT / "tests/data/capture-v1.jsonl"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
SIZED = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(UNTERMINATED)
GZIP = b"HTTP/2 200 \r\ncontent-encoding: gzip\r\n\r\n"


def encode_chunk(body):
    return b"%x\r\n%b\r\n" % (len(body), body)


@pytest.fixture
def replay(cli, tmp_path):
    (tmp_path / "request.json").write_text(
        "\ufeff" + json.dumps(BODY | {"stream_options": {"include_usage": True}}), "utf-8"
    )

    def replay(data, *flags):
        (tmp_path / "saved").write_bytes(data)
        return cli("replay", "saved", *flags)

    return replay


@pytest.mark.parametrize(
    "data",
    [
        COMPLETE,
        b"\xef\xbb\xbf\r\n" + COMPLETE.replace(b"\n", b"\r\n"),
        b"\xef\xbb\xbf\nhttp/2 200\ncontent-type: x\n\n" + COMPLETE,
        b"HTTP/1.1 100 Continue\r\n\r\n" + CHUNKED + COMPLETE,
        CHUNKED + encode_chunk(COMPLETE) + b"0\r\n\r\n",
        GZIP + COMPLETE,
        GZIP + gzip.compress(COMPLETE),
    ],
    ids=range(7),
)
def test_each_way_of_saving_a_complete_stream(replay, data):
    result = replay(data, "--json")
    assert (result.exit_code, len(json.loads(result.stdout)["tool_calls"])) == (0, 2)


@pytest.mark.parametrize(
    ("data", "failure", "check"),
    [
        (SIZED + UNTERMINATED, None, None),
        (SIZED + UNTERMINATED + b"\n", None, None),
        (SIZED + UNTERMINATED[:-1], "read_error", "C2"),
        (UNTERMINATED, "missing_end_marker", "C2"),
        (b"HTTP/2 200\r\n\r\n" + UNTERMINATED, "missing_end_marker", "C2"),
        (CHUNKED + encode_chunk(UNTERMINATED) + b"0\r\n\r\n", "missing_end_marker", "C2"),
        (CHUNKED + encode_chunk(UNTERMINATED), "read_error", "C2"),
        (b"HTTP/1.1 307 X\r\n\r\n" + SIZED + UNTERMINATED, "missing_end_marker", "C1"),
    ],
    ids=range(8),
)
def test_only_saved_framing_proves_an_end(replay, data, failure, check):
    result = replay(
        data, "--contract", "--request", "request.json", "--base-url", BASE_URL, "--json"
    )
    verdict = json.loads(result.stdout)
    assert (verdict["failure"], verdict["observation"]["contract_check"]) == (failure, check)
    assert result.exit_code == (1 if failure else 0)


def test_text_output_has_what_happened_the_evidence_and_what_to_do(cli):
    result = cli("replay", "-", input=CHUNKED + encode_chunk(UNTERMINATED) + b"0\r\n\r\n")
    lines = [
        "REJECTED (missing_end_marker)",
        "http1, chunked",
        "2 tool calls begun",
        "Run no tool.",
    ]
    assert result.exit_code == 1 and all(line in result.stdout for line in lines)
    assert "/var/tmp" not in result.stdout


def test_escapes_and_markup_are_shown_and_not_obeyed(replay):
    output = replay(text("\x1b[2J[bold]\x9b\u202e\r") + call(name="a\x07") + FINISH + DONE).stdout
    assert r"\x1b[2J[bold]\x9b\u202e\r" in output and r"a\x07" in output


def test_strict_turns_on_every_policy_flag(replay):
    assert [replay(text("Hi") + STOP, *flags).exit_code for flags in ([], ["--strict"])] == [0, 1]
    assert replay(COMPLETE, "--strict", "--request", "request.json").exit_code == 0


@pytest.mark.parametrize("given", DIALECTS)
@pytest.mark.parametrize("actual", DIALECTS)
def test_a_wrong_dialect_is_named(replay, given, actual):
    result = replay(Answer("Hi").stream(actual), "--dialect", given.title())
    hint = f"sse-machine: this seems to be in the {actual} dialect; give --dialect {actual}\n"
    assert (result.exit_code, result.stderr) == ((0, "") if given == actual else (2, hint))


def test_a_capture_carries_its_own_request_and_contract(cli):
    assert "RELEASED by route_contract_eof" in cli("replay", CAPTURE).stdout
    assert cli("replay", "-", input=CAPTURE.read_bytes().replace(b"\n", b"\r")).exit_code == 0
    assert cli("replay", CAPTURE, "--contract", "--strict").exit_code == 0


@pytest.mark.parametrize(
    ("data", "flags", "message"),
    [
        (COMPLETE, ["--request", "absent.json"], "absent.json: No such file"),
        (COMPLETE, ["--request", "saved"], "not JSON"),
        (COMPLETE, ["--contract"], "--contract needs --request and --base-url"),
        (COMPLETE, ["--dialect", "unknown"], "must be one of"),
        (COMPLETE.decode().encode("utf-16"), [], "UTF-16"),
        (b"HTTP/1.1 200 OK\r\na: b", [], "inside the HTTP headers"),
        (CHUNKED + encode_chunk(COMPLETE).replace(b"\r", b""), [], "changes line ends"),
        (CHUNKED + encode_chunk(COMPLETE).replace(b"\n\n", b"\r\n\r\n"), [], "changes line ends"),
        (CAPTURE.read_bytes(), ["--base-url", BASE_URL], "holds its own request"),
        (CAPTURE.read_bytes(), ["--dialect", "messages"], "in the chat dialect"),
    ],
    ids=range(10),
)
def test_a_usage_error_exits_2_and_names_the_cause(replay, data, flags, message):
    result = replay(data, *flags)
    assert (result.exit_code, result.stdout) == (2, "") and message in result.stderr


def get_outcome(result):
    verdict = json.loads(result.stdout)
    return verdict["failure"] or verdict["completion_basis"]


@pytest.mark.parametrize("dialect", ALL_DIALECTS)
def test_a_non_streaming_response_is_detected_by_its_shape(replay, dialect):
    document, flags = ANSWER.document(dialect), ["--dialect", dialect, "--json"]
    indented = json.dumps(json.loads(document), indent=2).replace("\n", "\r\n").encode()
    zipped = GZIP[:-2] + b"content-type: application/json\r\n\r\n" + gzip.compress(document)
    for saved in (document, b"\xef\xbb\xbf\n" + indented + b"\r\n", CHUNKED + document, zipped):
        assert get_outcome(replay(saved, *flags)) == "whole_document"
    assert get_outcome(replay(document[:-9], *flags)) == "invalid_frame"
    assert get_outcome(replay(ANSWER.stream(dialect), *flags)) == "done_marker"


def test_a_stream_that_is_truncated_after_its_first_line_is_no_non_streaming_response(replay):
    line, flags = Answer("Hi").events("ollama")[0], ["--dialect", "ollama", "--json"]
    assert get_outcome(replay(line, *flags)) == "missing_end_marker"
    assert json.loads(replay(line, *flags, "--whole").stdout)["state"] == "unconfirmed"


def test_the_streaming_mode_can_be_specified(replay, tmp_path):
    (tmp_path / "streamed.json").write_text('{"stream": true}')
    for flags in (["--streamed"], ["--request", "streamed.json"]):
        assert get_outcome(replay(ANSWER.document(), *flags, "--json")) == "not_event_stream"
    assert get_outcome(replay(b'{"id": "a', "--whole", "--json")) == "invalid_frame"
    assert "holds its own request" in replay(CAPTURE.read_bytes(), "--whole").stderr


def test_complete_text_is_a_flag_of_its_own_and_a_part_of_strict(replay):
    truncated = Answer("rm -r /", hit_token_limit=True).stream()
    assert get_outcome(replay(truncated, "--json")) == "done_marker"
    for flag in ("--complete-text", "--strict"):
        assert get_outcome(replay(truncated, flag, "--json")) == "truncated_by_provider"


def test_a_terminal_event_alone_is_accepted_only_with_its_flag(replay):
    assert get_outcome(replay(call() + DONE, "--json")) == "missing_finish_reason"
    assert get_outcome(replay(call() + DONE, "--marker-alone", "--json")) == "done_marker"
    assert get_outcome(replay(call(), "--marker-alone", "--json")) == "missing_end_marker"


def test_bad_json_gets_its_own_advice(replay):
    output = replay(call("{'path': 1}") + FINISH + DONE).stdout
    assert "bad_json: the model wrote" in output and "tell the model" in output

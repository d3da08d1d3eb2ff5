import gzip
import hashlib
from dataclasses import replace

import pytest

from sse_machine import Failure, Request, ResponseHead, RouteContract, StreamMachine
from sse_machine._validator.contract import compute_route_digest, is_valid_contract
from tests.support import (
    ANSWER,
    BASE_URL,
    BODY,
    CONTRACT,
    DONE,
    FINISH,
    HTTP2,
    USAGE,
    call,
    chunk,
    data,
    fragment,
    get_tool_calls,
    text,
    validate_response,
)

COMPLETE_CALL = call() + FINISH + USAGE
COMPRESSED = gzip.compress(COMPLETE_CALL)


def validate_with_contract(body=COMPLETE_CALL, **options):
    return validate_response(body, **{"head": HTTP2, "contracts": [CONTRACT], **options})


def build_sized_head(version="1.1", body=COMPLETE_CALL, **headers):
    return ResponseHead(200, version, {"content-length": str(len(body)), **headers})


def build_request_option(base_url=BASE_URL, **changes):
    return {"request": Request.streaming(base_url, {**BODY, **changes})}


def build_shell_call(text):
    return chunk({"tool_calls": [{"id": "c1", "custom": {"name": "shell", "input": text}}]})


def test_for_route_normalises_and_computes_the_digest():
    digest = hashlib.sha256(b"openai-chat\nM\nhttps://host.example/V1").hexdigest()
    expected = RouteContract("M", "https://host.example/V1", digest)
    assert RouteContract.for_route("M", "HTTPS://Host.example/V1/") == expected


@pytest.mark.parametrize(
    ("model", "url"),
    [
        ("", BASE_URL),
        ("m", "http://h"),
        ("m", "https://u@h"),
        ("m", "https://h?"),
        ("m", "https://h#"),
        ("m", "h"),
    ],
)
def test_for_route_refuses_what_could_never_match(model, url):
    with pytest.raises(ValueError, match=r"^a contract needs a model, and an https URL"):
        RouteContract.for_route(model, url)


ONE_CHUNK = {
    "choices": [
        {
            "delta": {"tool_calls": [{"id": "c1", "function": {"name": "now", "arguments": "{}"}}]},
            "finish_reason": "TOOL_CALLS",
        }
    ],
    "usage": {"total_tokens": 1},
}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"head": build_sized_head()},
        {
            "body": COMPRESSED,
            "head": build_sized_head("2", COMPRESSED, **{"content-encoding": "gzip"}),
        },
        {"body": data(ONE_CHUNK)},
        {"body": build_shell_call("ls") + FINISH + USAGE},
        {"body": COMPLETE_CALL.rstrip()},
        build_request_option("HTTPS://MODELS.example/v1/"),
        {"contracts": [RouteContract.for_route("x", BASE_URL), CONTRACT]},
        {"contracts": [replace(CONTRACT, identity_sha256=CONTRACT.identity_sha256.upper())]},
        {
            "contracts": [RouteContract.for_route("\ud83d", BASE_URL)],
            **build_request_option(model="\ud83d"),
        },
    ],
)
def test_all_nine_checks_pass(options):
    verdict = validate_with_contract(**options)
    assert (verdict.state, verdict.completion_basis) == ("released", "route_contract_eof")
    assert len(verdict.tool_calls) == 1 and not verdict.stream_complete
    assert verdict.observation.contract_check is None


@pytest.mark.parametrize(
    ("check", "options"),
    [
        ("C1", {"request": None}),
        ("C1", build_request_option(model="M")),
        ("C1", build_request_option("https://models.example:443/v1")),
        ("C1", build_request_option("https://models.example/V1")),
        ("C1", build_request_option("https://user@models.example/v1")),
        ("C1", build_request_option(f"{BASE_URL}?a=1")),
        ("C1", {"contracts": [replace(CONTRACT, identity_sha256="0" * 64)]}),
        (
            "C1",
            {
                "contracts": [replace(CONTRACT, base_url="http://h")],
                **build_request_option("http://h"),
            },
        ),
        ("C1", {"head": ResponseHead(200, "2", {}, redirected=True)}),
        ("C2", {"head": None}),
        ("C2", {"head": ResponseHead(200, "1.1", {"transfer-encoding": "chunked"})}),
        ("C2", {"head": ResponseHead(200, "1.1", {})}),
        ("C2", {"head": build_sized_head("3")}),
        ("C2", {"head": build_sized_head(body=COMPLETE_CALL + b"x")}),
        (
            "C2",
            {
                "body": COMPRESSED,
                "head": build_sized_head(body=COMPRESSED, **{"content-encoding": "gzip"}),
            },
        ),
        ("C2", {"ending": lambda machine: machine.fail(Failure.READ_ERROR)}),
        ("C2", {"ending": StreamMachine.cancel}),
        ("C3", {"body": COMPLETE_CALL + b"data: [DO"}),
        ("C3", {"head": build_sized_head("2", COMPLETE_CALL + b"x")}),
        ("C4", {"body": call() + USAGE}),
        ("C4", {"body": call() + chunk(finish_reason="stop") + USAGE}),
        ("C4", {"body": call() + FINISH + FINISH + USAGE}),
        ("C4", {"body": call() + chunk(native_finish_reason="length") + FINISH + USAGE}),
        ("C4", {"body": COMPLETE_CALL + chunk(index=1)}),
        ("C5", {"body": call() + USAGE + FINISH}),
        ("C5", build_request_option(stream_options=None)),
        ("C6", {"body": COMPLETE_CALL + fragment(" ")}),
        ("C6", {"body": COMPLETE_CALL + chunk({"function_call": {"name": "now"}})}),
        ("C7", {"body": call("{") + FINISH + USAGE}),
        ("C7", {"body": call("", "now") + FINISH + USAGE}),
        ("C7", {"body": build_shell_call("") + FINISH + USAGE}),
        ("C7", {"body": call('{"a":' + "[" * 300 + "]" * 300 + "}") + FINISH + USAGE}),
        ("C7", {"body": b"ata: {}\n" + COMPLETE_CALL}),
        ("C8", {"body": call("{}", "undeclared") + FINISH + USAGE}),
        ("C8", {"body": call('{"path": 7}') + FINISH + USAGE}),
        ("C9", {"body": COMPLETE_CALL + b": bye\n"}),
    ],
)
def test_a_failed_check_changes_nothing_but_its_name(check, options):
    verdict = validate_with_contract(**options)
    assert verdict.observation.contract_check == check and not verdict.ok
    unchecked = replace(verdict, observation=replace(verdict.observation, contract_check=None))
    assert unchecked == validate_with_contract(**{**options, "contracts": []})


def test_a_contract_has_no_effect_elsewhere():
    assert get_tool_calls(validate_with_contract(call() + FINISH + DONE)) == [
        ("remove", {"path": "/a"})
    ]
    messages = {"request": Request(BASE_URL, BODY, dialect="messages")}
    for verdict in (
        validate_with_contract(call("{") + FINISH + DONE),
        validate_with_contract(text("Hi") + b"data: {"),
        validate_with_contract(b"".join(ANSWER.events("messages")[:-1]), **messages),
    ):
        assert not verdict.ok and verdict.observation.contract_check is None


@pytest.mark.parametrize(("model", "url", "route"), [("", BASE_URL, BASE_URL), ("m", "ftp:", None)])
def test_a_digest_does_not_make_an_impossible_contract_sound(model, url, route):
    assert not is_valid_contract(RouteContract(model, url, compute_route_digest(model, route)))

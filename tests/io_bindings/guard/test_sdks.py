"""What is particular to the providers' SDKs: their errors, their retries, and their signatures."""

import asyncio
import json
import pickle
from functools import partial

import anthropic
import botocore.exceptions
import httpx2
import ollama
import openai
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials

from benchmarks.agents import CALLS, Bench, clients, find_cell
from benchmarks.agents.bench import MODES
from io_bindings.guard import Unguarded, guard, install
from io_bindings.testing import Provider
from sse_machine import Policy, StreamRejected
from sse_machine.testing import Answer, Turn
from tests.support import DONE, data

ANSWER = Answer("On it.", tool_calls=CALLS)
TRUNCATED, LIMITED = Turn(ANSWER, cut_at_byte=-60), Answer(tool_calls=CALLS, hit_token_limit=True)
TRUNCATED_WITHOUT_TEXT = Turn(Answer(tool_calls=CALLS), marker=False)
BODY = {"model": "m", "messages": [], "max_tokens": 99}
each_mode = pytest.mark.parametrize("mode", ["sync stream", "sync whole", "async whole"])


def get_error_classes(library):
    """The SDK's classes for a transient failure, and for a permanent one."""
    if library == "google-genai":
        from google.genai import errors

        return errors.ServerError, errors.ClientError
    return {
        "openai": (openai.APIConnectionError, openai.APIStatusError),
        "anthropic": (anthropic.APIConnectionError, anthropic.APIStatusError),
        "ollama": (ConnectionError, ollama.ResponseError),
    }.get(library, (botocore.exceptions.ConnectionError, botocore.exceptions.ClientError))


@each_mode
@pytest.mark.parametrize("library", ["openai", "anthropic", "google-genai", "ollama", "boto3"])
def test_a_rejection_is_the_sdks_own_error_too_and_only_on_request(library, mode):
    passing, permanent = get_error_classes(library)
    library = "aiobotocore" if (library, mode[0]) == ("boto3", "a") else library
    with Bench(find_cell(library, mode)) as bench:
        truncated = TRUNCATED_WITHOUT_TEXT if bench.cell.streamed else Turn(ANSWER, cut_at_byte=-9)
        with install():
            errors = bench.run_response(truncated).error, bench.run_response(LIMITED).error
        with install(native_errors=False):
            plain = bench.run_response(truncated).error
    assert isinstance(errors[0], passing) and isinstance(errors[1], permanent)
    assert not isinstance(errors[1], passing) and not isinstance(plain, passing | permanent)
    for error in (*errors, plain):
        assert isinstance(error, StreamRejected) and error.verdict.failure in str(error)
        assert "/srv" not in f"{error} {error!r}"
        assert pickle.loads(pickle.dumps(error)).verdict.failure == error.verdict.failure


def build_create_call(sdk, base_url, http_client=None, **options):
    options |= {"api_key": "dummy", "http_client": http_client}
    if sdk == "openai":
        return partial(openai.OpenAI(base_url=base_url, **options).chat.completions.create, **BODY)
    return partial(anthropic.Anthropic(base_url=base_url, **options).messages.create, **BODY)


@pytest.fixture
def http():
    with httpx2.Client(verify=clients.no_trust()) as client:
        yield client


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
@pytest.mark.parametrize("native_errors", [False, True])
@pytest.mark.parametrize("is_own", [False, True], ids=["install", "guard"])
def test_the_sdk_does_not_retry_a_rejected_non_streaming_response(sdk, native_errors, is_own, http):
    if is_own:
        guard(http, native_errors=native_errors)
    with (
        Provider(TRUNCATED, LIMITED) as provider,
        install(native_errors=native_errors),
    ):
        for _ in range(2):
            with pytest.raises(StreamRejected):
                build_create_call(sdk, provider.base_url, http)()
    assert len(provider.requests) == 2


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
def test_the_sdks_retries_and_ours_do_not_multiply(sdk, http, no_backoff):
    busy = Turn(status=503, headers={"retry-after-ms": "1"})
    with (
        Provider(TRUNCATED, busy) as provider,
        install(retries=5),
        pytest.raises((openai.InternalServerError, anthropic.APIStatusError)),
    ):
        build_create_call(sdk, provider.base_url, http, max_retries=2)()
    assert len(provider.requests) == 1 + 3


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
def test_a_refusal_reaches_the_caller_as_it_is(sdk, http):
    with Provider(ANSWER) as provider, install(unjudged="refuse"), pytest.raises(Unguarded):
        client = build_create_call(sdk, provider.base_url, http).func.__self__
        client._post("/elsewhere", body={"stream": True}, cast_to=object)
    assert provider.requests == []


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("is_own", [False, True], ids=["install", "guard"])
def test_openais_x509_sign_in_is_guarded_and_validated_once(is_async, is_own):
    """It sends through a client of its own. The mock takes the place of every host."""
    bodies, seen_verdicts = iter([ANSWER.document(), ANSWER.document()[:-9]]), ([], [])

    def respond(request):
        if request.url.path.endswith("/token"):
            return httpx2.Response(200, json={"access_token": "dummy", "expires_in": 3600})
        headers = {"content-type": "application/json"}
        return httpx2.Response(200, headers=headers, content=next(bodies))

    http = (httpx2.AsyncClient if is_async else httpx2.Client)(
        transport=httpx2.MockTransport(respond)
    )
    if is_own:
        guard(http, on_verdict=seen_verdicts[True].append)
    identity = {"type": "x509", "identity_provider_id": "i", "service_account_id": "s"}
    sdk = (openai.AsyncOpenAI if is_async else openai.OpenAI)(
        base_url="https://127.0.0.1/v1", workload_identity=identity, http_client=http
    )

    def create():
        result = sdk.chat.completions.create(**BODY)
        return asyncio.run(result) if is_async else result

    with install(on_verdict=seen_verdicts[False].append):
        assert len(create().choices[0].message.tool_calls) == 2
        with pytest.raises(StreamRejected):
            create()
    assert ([each.ok for each in seen_verdicts[is_own]], seen_verdicts[not is_own]) == (
        [True, False],
        [],
    )


def is_signature_valid(request):
    """Sign again what the server got, as AWS does."""
    credential, names, signature = (
        part.partition("=")[2] for part in request.headers["authorization"].split(", ")
    )
    signed = {name: request.headers[name] for name in names.split(";")}
    again = AWSRequest("POST", f"http://{signed['host']}{request.target}", signed, request.content)
    again.context["timestamp"] = signed["x-amz-date"]
    _, _, region, service, _ = credential.split("/")
    signer = SigV4Auth(Credentials("dummy", "dummy"), service, region)
    text = signer.string_to_sign(again, signer.canonical_request(again))
    return signer.signature(text, again) == signature


@pytest.mark.parametrize("mode", ["sync stream", "sync whole", "async stream"])
@pytest.mark.parametrize("library", ["anthropic", "boto3", "LiteLLM"])
def test_a_sigv4_signature_still_verifies_on_every_attempt(library, mode, no_backoff):
    api = "messages on bedrock" if library == "anthropic" else "converse"
    library = "aiobotocore" if (library, mode[0]) == ("boto3", "a") else library
    with Bench(find_cell(library, mode, api)) as bench, install(retries=1):
        outcome = bench.run_response(TRUNCATED_WITHOUT_TEXT, ANSWER)
    assert outcome.is_right
    assert list(map(is_signature_valid, outcome.requests)) == [True, True]
    outcome.requests[0].headers["x-amz-date"] = "20200101T000000Z"
    assert not is_signature_valid(outcome.requests[0])


@pytest.mark.parametrize("mode", ["sync stream", "sync whole", "async stream", "async whole"])
def test_guard_takes_a_botocore_client(mode, monkeypatch):
    own, process, library = [], [], "aiobotocore" if mode[0] == "a" else "boto3"
    make = getattr(clients, f"{library}_client")

    def make_guarded(bench):
        client = guard(make(bench), on_verdict=own.append)
        with pytest.raises(ValueError, match="already guarded"):
            guard(client)
        return client

    monkeypatch.setattr(clients, f"{library}_client", make_guarded)
    with Bench(find_cell(library, mode)) as bench:
        assert bench.run_response(ANSWER).is_right
        with install(on_verdict=process.append):
            outcome = bench.run_response(
                TRUNCATED_WITHOUT_TEXT if bench.cell.streamed else TRUNCATED
            )
    assert isinstance(outcome.error, StreamRejected) and outcome.calls == []
    assert ([verdict.ok for verdict in own], process) == ([True, False], [])


@pytest.mark.parametrize("library", ["boto3", "aiobotocore"])
def test_botocore_retries_an_error_status_and_not_a_rejection(library, monkeypatch):
    options, config = clients.aws_options, Config(retries={"total_max_attempts": 2})
    monkeypatch.setattr(clients, "aws_options", lambda bench: {**options(bench), "config": config})
    monkeypatch.setattr("botocore.retryhandler.delay_exponential", lambda **_: 0.001)
    mode = "sync whole" if library == "boto3" else "async whole"
    with Bench(find_cell(library, mode)) as bench, install():
        assert bench.run_response(Turn(status=503), ANSWER).is_right
        outcome = bench.run_response(Turn(ANSWER, cut_at_byte=-9, ending="dirty"), ANSWER)
    assert outcome.rejection and len(outcome.requests) == 1


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("library", ["google-genai", "cohere"])
def test_a_rejection_is_the_error_of_interactions_or_of_cohere(library, mode):
    if library == "cohere":
        from cohere.core.api_error import ApiError

        api, kinds = "cohere", (ApiError, ApiError)
    else:
        from google.genai._interactions import APIConnectionError, BadRequestError

        api, kinds = "interactions", (APIConnectionError, BadRequestError)
    with Bench(find_cell(library, mode, api)) as bench, install():
        outcomes = bench.run_response(TRUNCATED_WITHOUT_TEXT), bench.run_response(LIMITED)
    for outcome, kind in zip(outcomes, kinds, strict=True):
        assert isinstance(outcome.error, kind) and isinstance(outcome.error, StreamRejected)
        assert len(outcome.requests) == 1
    assert outcomes[1].error.status_code == 400


@pytest.mark.parametrize("method", ["complete", "stream"])
def test_mistrals_agents_are_validated(method):
    """The agent has the tools, so no policy can know their names."""
    from mistralai.client import Mistral

    def send_request():
        answer = getattr(client.agents, method)(agent_id="ag_1", messages=[])
        return answer if method == "complete" else list(answer)

    def ending_in(reason):
        """Mistral sends each call complete, in the chunk that has the finish reason."""
        function = {"name": "delete_files", "arguments": '{"path": "/a"}'}
        message = {"content": "", "tool_calls": [{"id": "c1", "index": 0, "function": function}]}
        choice = {"index": 0, "delta": message, "message": message, "finish_reason": reason}
        answer = {"id": "1", "object": "o", "created": 1, "model": "m", "choices": [choice]}
        answer["usage"] = {"prompt_tokens": 1, "completion_tokens": 2, "total_tokens": 3}
        if method == "complete":
            return Turn(json.dumps(answer).encode(), whole=True)
        del choice["message"]
        return Turn([data(answer), DONE])

    with (
        Provider(ending_in("tool_calls"), ending_in("length")) as provider,
        Mistral(api_key="dummy", server_url=provider.base_url.removesuffix("/v1")) as client,
        install(policy=Policy.strict()),
    ):
        assert "delete_files" in str(send_request())
        with pytest.raises(StreamRejected, match="truncated_by_provider"):
            send_request()
    assert provider.requests[0].target == "/v1/agents/completions"

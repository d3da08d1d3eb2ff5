"""Which of its own errors each SDK would raise for a rejection, and how that error is made."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, NamedTuple

# The proxy's statuses: retry policies treat the first as transient, and the second as permanent.
_RETRYABLE_STATUS, PERMANENT_ERROR_STATUS = 502, 400


class RejectionDetails(NamedTuple):
    """A rejection, reduced to the fields of an SDK's error."""

    package: str
    dialect: str
    is_retryable: bool
    code: str
    text: str
    respond: Callable[[int, dict[str, Any]], Any]  # makes an httpx response, or gives `None`
    provider_fields: dict[str, Any]  # the type and code of the provider's own error, if it sent one

    @property
    def status(self) -> int:
        return _RETRYABLE_STATUS if self.is_retryable else PERMANENT_ERROR_STATUS


class NativeError(NamedTuple):
    bases: tuple[Any, ...]
    arguments: dict[str, Any]  # of the first base
    not_to_retry: Any = None  # where the SDK lists, by id, the errors that end its own retries
    attributes: Mapping[str, Any] = {}  # that the first base's constructor does not take


NativeErrorFactory = Callable[[RejectionDetails], NativeError | None]


def build_generated_sdk_error(rejection: RejectionDetails) -> NativeError | None:
    # Frameworks take the message from the response's body, and not from the error.
    body = {"message": rejection.text, "type": rejection.code, "code": rejection.code}
    body |= rejection.provider_fields
    module, response = (
        sys.modules[rejection.package],
        rejection.respond(rejection.status, {"error": body}),
    )
    if response is None:
        return None
    if not rejection.is_retryable:
        arguments = {"message": rejection.text, "response": response, "body": body}
        return NativeError((module.APIStatusError,), arguments)
    # anthropic would send the request again for its own connection error. Each attempt is paid
    # for, and only `retries` may ask for more of them.
    not_to_retry = getattr(module._base_client, "errors_not_to_retry", None)  # noqa: SLF001
    arguments = {"message": rejection.text, "request": response.request}
    attributes = {"body": body, "type": body["type"], "code": body["code"]}
    return NativeError((module.APIConnectionError,), arguments, not_to_retry, attributes)


def build_genai_error(rejection: RejectionDetails) -> NativeError:
    if rejection.dialect == "interactions":
        return _build_interactions_error(rejection)
    errors = import_module("google.genai.errors")
    details = {
        "error": {"code": rejection.status, "message": rejection.text, "status": rejection.code}
    }
    kind = errors.ServerError if rejection.is_retryable else errors.ClientError
    response = rejection.respond(rejection.status, details)
    return NativeError(
        (kind,), {"code": rejection.status, "response_json": details, "response": response}
    )


def _build_interactions_error(rejection: RejectionDetails) -> NativeError:
    """google-genai has a second family of errors for this API. They hold httpx's objects, even
    where aiohttp sends."""
    try:  # the package that re-exports these cannot be imported under `-X lazy_imports=all`
        errors = import_module("google.genai._interactions_errors")
    except ImportError:  # an older release
        errors = import_module("google.genai._interactions")
    body = {"error": {"code": rejection.code, "message": rejection.text}}
    response = rejection.respond(rejection.status, body)
    if response is None:
        httpx = sys.modules.get("httpx") or sys.modules["httpx2"]
        response = httpx.Response(rejection.status, json=body, request=httpx.Request("POST", ""))
    if rejection.is_retryable:
        arguments = {"message": rejection.text, "request": response.request}
        return NativeError((errors.APIConnectionError,), arguments)
    arguments = {"message": rejection.text, "response": response, "body": body}
    return NativeError((errors.BadRequestError,), arguments)


def build_cohere_error(rejection: RejectionDetails) -> NativeError:
    arguments = {
        "status_code": rejection.status,
        "body": {"message": rejection.text},
        "headers": {},
    }
    return NativeError((import_module("cohere.core.api_error").ApiError,), arguments)


def build_ollama_error(rejection: RejectionDetails) -> NativeError:
    """It raises Python's own error for a failed connection."""
    bases = (
        sys.modules[rejection.package].ResponseError,
        *[ConnectionError] * rejection.is_retryable,
    )
    return NativeError(bases, {"error": rejection.text, "status_code": rejection.status})


def build_botocore_error(rejection: RejectionDetails) -> NativeError:
    errors = import_module("botocore.exceptions")
    if rejection.is_retryable:
        return NativeError((errors.ConnectionError,), {"error": rejection.text})
    reply = {
        "Error": {"Code": rejection.code, "Message": rejection.text},
        "ResponseMetadata": {"HTTPStatusCode": rejection.status},
    }
    return NativeError((errors.ClientError,), {"error_response": reply, "operation_name": "model"})

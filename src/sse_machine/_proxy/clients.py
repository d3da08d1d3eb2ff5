"""What the proxy can tell of a client from its request's headers.

Coding agents decide in different ways what to retry, and no one form of error suits them all.
"""

from functools import partial

from msgspec import structs

from .._downstream.client_traits import ClientTraits, is_beta_stream_helper
from .._http.headers import HeaderPairs
from .._types.spec import CallSpec
from .headers import get_header_value

# By the start of `user-agent`, in lower case.
_TRAITS = {
    "codex": ClientTraits(prefers_error_event=True),
    # It sends a request again after a 400.
    "claude-cli": ClientTraits(
        permanent_status=424,
        prefers_error_event=True,
        retries_only_aborts=True,
        falls_back_to_document=True,
    ),
    "qwencode": ClientTraits(prefers_error_event=True, retries_only_aborts=True),
    "geminicli": ClientTraits(prefers_error_event=True, reads_error_alone=True),
}
_DEFAULT_TRAITS = ClientTraits()


def detect_traits(headers: HeaderPairs, spec: CallSpec) -> ClientTraits:
    agent = get_header_value(headers, "user-agent").lower()
    traits = next(
        (each for name, each in _TRAITS.items() if agent.startswith(name)), _DEFAULT_TRAITS
    )
    # openai's stream helpers take the first event for the response's own, or raise. Those for chat
    # name themselves, and those for Responses do not. A Messages `ping` is harmless to any client.
    helper_header = (
        "x-stainless-lang" if spec.dialect == "responses" else "x-stainless-helper-method"
    )
    may_be_helper = spec.dialect != "messages" and get_header_value(headers, helper_header)
    return structs.replace(
        traits,
        accepts_placeholders=spec.streamed and not may_be_helper,
        drops_incomplete_blocks=is_beta_stream_helper(partial(get_header_value, headers)),
    )

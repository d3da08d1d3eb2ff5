"""The environment variables that point the usual SDKs at a scripted provider.

Real keys are replaced too, so that an agent with its provider's address written into it fails to
authenticate there, and spends nothing.
"""

from collections.abc import Mapping

from .._variables import exempt_loopback

_DUMMY = "scripted-provider"
# The OpenAI SDK's base URL ends in the API's version. The other SDKs append that themselves.
_WITH_VERSION = ("OPENAI_BASE_URL", "OPENAI_API_BASE")
_WITHOUT_VERSION = (
    "AZURE_OPENAI_ENDPOINT",
    *("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),
    *("ANTHROPIC_BEDROCK_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL"),
    *("GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL"),
    "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    *("OLLAMA_HOST", "CO_API_URL"),
)
_KEYS = (
    *("OPENAI_API_KEY", "AZURE_OPENAI_API_KEY", "ANTHROPIC_API_KEY", "SSE_MACHINE_API_KEY"),
    *("GOOGLE_API_KEY", "GEMINI_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    *("CO_API_KEY", "COHERE_API_KEY"),
)
# Setting one of these changes how an SDK authenticates, so each is replaced only if it is there.
_OTHER_KEYS = (
    *("ANTHROPIC_AUTH_TOKEN", "AZURE_OPENAI_AD_TOKEN", "OLLAMA_API_KEY"),
    *("AWS_SESSION_TOKEN", "AWS_BEARER_TOKEN_BEDROCK"),
)
# Without these, SDKs ask a cloud's metadata service for credentials, or upload their traces.
_OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
}


def build_environment(base_url: str, current: Mapping[str, str]) -> dict[str, str]:
    """What to set, on top of the `current` environment."""
    region = current.get("AWS_REGION") or current.get("AWS_DEFAULT_REGION") or "us-east-1"
    return {
        **dict.fromkeys(_WITH_VERSION, base_url),
        **dict.fromkeys(_WITHOUT_VERSION, base_url.removesuffix("/v1")),
        **dict.fromkeys([*_KEYS, *(name for name in _OTHER_KEYS if name in current)], _DUMMY),
        **{name: current.get(name) or region for name in ("AWS_REGION", "AWS_DEFAULT_REGION")},
        **exempt_loopback(current),
        **_OFFLINE,
    }

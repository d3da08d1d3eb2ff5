"""What we know of each library: where the guard attaches, how it sends, and its oldest version.

The adapters translate objects and name no other library. To support one more, add a row here.
"""

import inspect
import re
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import NamedTuple

from . import native_errors


@dataclass(frozen=True, eq=False)
class Library:
    package: str
    oldest: str = ""  # CI tries this version
    # Each module of the library that `install` patches, and the module here that has the patches.
    hooks: Mapping[str, str] = field(default_factory=dict)
    senders: tuple[str, ...] = ()  # an SDK's modules that call an HTTP library
    native_error: native_errors.NativeErrorFactory | None = None
    # Whether it treats any exception from its HTTP client as a connection error, and retries.
    resends_on_any_error: bool = False


_GENERATED_SENDER = "._base_client"
_GENERATED_HELPERS = ".lib.streaming."


def _describe_generated_sdk(package: str, oldest: str = "") -> Library:
    """openai, anthropic, groq, together and others come from one generator."""
    return Library(
        package,
        oldest,
        senders=(package + _GENERATED_SENDER,),
        native_error=native_errors.build_generated_sdk_error,
        resends_on_any_error=True,
    )


class OpaqueLibrary(NamedTuple):
    """It reaches a model from native code, another process or another interpreter."""

    title: str
    remedy: str
    is_covered_by_run: bool = False  # with no option
    entry_point: str = ""  # the function whose call is reported, in place of the import


OPAQUE_LIBRARIES = {  # by module
    "baml_py": OpaqueLibrary(
        "BAML", "read each base_url from a variable, and use `sse-machine run --upstream NAME=URL`"
    ),
    "claude_agent_sdk": OpaqueLibrary(
        "the Claude Agent SDK", "start this program with `sse-machine run`", is_covered_by_run=True
    ),
    "_interpreters": OpaqueLibrary(
        "a subinterpreter", "send them from a thread or a process", entry_point="create"
    ),
    "smithy_http.aio.crt": OpaqueLibrary(
        "AWS's CRT transport", "use boto3, since `sse-machine run` cannot redirect a signed request"
    ),
}

_TABLE = (
    Library("httpx2", hooks={"httpx2": "httpx_hooks"}),
    Library("httpx", hooks={"httpx": "httpx_hooks"}),
    Library("aiohttp", "3.9", hooks={"aiohttp": "aiohttp_adapter"}),
    Library("requests", hooks={"requests.sessions": "urllib3_adapter"}),
    Library("urllib3", hooks={"urllib3": "pool_adapter"}),
    Library("urllib", hooks={"urllib.request": "urllib_adapter"}),
    Library("http", hooks={"http.client": "http_client_hook"}),
    Library(
        "websockets",
        hooks={
            f"websockets.{api}client": "websockets_hook"
            for api in ("", "legacy.", "sync.", "asyncio.", "trio.")
        },
    ),
    Library("grpc", hooks={"grpc._channel": "grpc_hook", "grpc.aio._channel": "grpc_hook"}),
    _describe_generated_sdk("openai", "1.55"),
    _describe_generated_sdk("anthropic", "0.40"),
    Library(
        "google.genai",
        "1.20",
        senders=("google.genai._api_client", "google.genai._gaos.basesdk"),
        native_error=native_errors.build_genai_error,
    ),
    Library(
        "cohere",
        senders=("cohere.core.http_client",),
        native_error=native_errors.build_cohere_error,
    ),
    Library("ollama", senders=("ollama._client",), native_error=native_errors.build_ollama_error),
    Library(
        "botocore",
        "1.34",
        hooks=dict.fromkeys(
            (
                "botocore.httpsession",
                "aiobotocore.httpsession",
                "aiobotocore.aiohttpsession",
                "aiobotocore.httpxsession",
            ),
            "botocore_adapter",
        ),
        senders=("botocore.endpoint", "aiobotocore.endpoint"),
        native_error=native_errors.build_botocore_error,
    ),
    Library("dspy", hooks={"dspy._vendor.lm15.transports": "dspy_adapter"}),  # sockets of its own
    Library(
        "litellm",  # sends some routes from Rust
        hooks=dict.fromkeys(
            ("litellm.rust_bridge.dispatch", "litellm.rust_bridge.responses.websocket"),
            "litellm_hook",
        ),
    ),
    Library("curl_cffi", hooks={"curl_cffi.requests.session": "native_hook"}),
    Library(
        "niquests",
        hooks=dict.fromkeys(("niquests.sessions", "niquests.async_session"), "native_hook"),
    ),
    Library("pycurl", hooks={"pycurl": "pycurl_hook"}),
    Library("websocket", hooks={"websocket._core": "native_hook"}),  # websocket-client
    Library("httpr", hooks={"httpr": "native_hook"}),
    Library("pyqwest", hooks={"pyqwest": "native_hook"}),
    Library("pyreqwest", hooks={"pyreqwest._pyreqwest": "native_hook"}),
    *(Library(name, hooks={name: "opaque_hook"}) for name in OPAQUE_LIBRARIES),
    Library("multiprocessing", hooks={"multiprocessing.process": "multiprocessing_hook"}),
    Library("crewai", hooks={"crewai": "crewai_hook"}),  # starts a task again after any error
)
LIBRARIES = {library.package: library for library in _TABLE}
HOOKS = {name: hook for library in _TABLE for name, hook in library.hooks.items()}
_SENDERS = {name: library for library in _TABLE for name in library.senders}

_STACK_DEPTHS = range(1, 30)  # enough for the HTTP library's own frames, and for tracing wrappers


def find_calling_sdk() -> Library | None:
    """The SDK that is sending now. Only the stack identifies it: frameworks replace
    the user agent."""
    modules = map(sys._getframemodulename, _STACK_DEPTHS)  # builds no frame object  # noqa: SLF001
    return next(filter(None, map(_find_sdk, modules)), None)


def is_in_stream_helper() -> bool:
    """Whether an SDK's `.stream()`, which assembles the response itself, is what is sending now."""
    frame = inspect.currentframe()
    while frame and _GENERATED_HELPERS not in frame.f_globals.get("__name__", ""):
        frame = frame.f_back
    return frame is not None


def is_supported(library: Library) -> bool:
    """Whether the version that is loaded is one that the guard serves. If not, it warns once."""
    if not library.oldest:
        return True
    return _check_version(
        library, str(getattr(sys.modules.get(library.package), "__version__", ""))
    )


@cache
def _check_version(library: Library, version: str) -> bool:
    if not _parse_version(version) or _parse_version(version) >= _parse_version(library.oldest):
        return True
    effect = (
        "a rejection is none of its own errors, and it may send the request again"
        if library.senders
        else "its model calls cannot be validated"
    )
    name = library.package
    text = f"the guard needs {name} {library.oldest} or newer, and this is {version}: {effect}"
    warnings.warn(text, RuntimeWarning, stacklevel=2)
    return False


def _parse_version(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


@lru_cache(maxsize=256)
def _find_sdk(module: object) -> Library | None:
    if not isinstance(module, str):
        return None
    package = module.removesuffix(_GENERATED_SENDER)
    if module in _SENDERS or package == module:
        return _SENDERS.get(module)
    return (
        _describe_generated_sdk(package)
        if hasattr(sys.modules.get(package), "APIConnectionError")
        else None
    )

"""Reports a model request through pycurl, whose responses the guard cannot read.

pycurl's types are immutable and have no getter for an option. So they are replaced by subclasses,
which record the options of a handle and check them when its transfer starts.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

lazy from sse_machine._classifier.paths import UPGRADE

from .adapter import decode_text
from .native_hook import check_native_request
from .patching import FilterGetter, Patch

_UNREADABLE = object()  # a body that libcurl gets from a file or a callback


def create_patches(pycurl: Any, get_filter: FilterGetter) -> list[Patch]:
    body_options = (pycurl.POSTFIELDS, pycurl.COPYPOSTFIELDS)
    methods = dict.fromkeys((pycurl.POST, *body_options), "POST")
    methods |= {pycurl.HTTPGET: "GET", pycurl.NOBODY: "HEAD", pycurl.UPLOAD: "PUT"}

    def describe(handle: Any) -> tuple[str, str, Any, Any]:
        options = getattr(handle, "_sse_machine_options", {})
        keys = [key for key in reversed(options) if options[key]]  # the latest decides
        implied = next((methods[key] for key in keys if key in methods), "GET")
        url = decode_text(options.get(pycurl.URL) or "")
        method = decode_text(options.get(pycurl.CUSTOMREQUEST) or implied)
        lines = map(decode_text, options.get(pycurl.HTTPHEADER) or ())
        headers = {
            name: value.strip() for name, _, value in (each.partition(":") for each in lines)
        }
        body = next((options[key] for key in keys if key in body_options), _UNREADABLE)
        return UPGRADE if url.startswith(("ws://", "wss://")) else method, url, headers, body

    def add_check(handle_index: int, original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def start(*arguments: Any, **options: Any) -> Any:
            handles = [*arguments, *options.values()][handle_index : handle_index + 1]
            check_native_request(get_filter, "pycurl", describe, handles, {})
            return original(*arguments, **options)

        return start

    def derive_handle_type(base: Any) -> type:
        class Curl(base):  # type: ignore[misc]
            perform = add_check(0, base.perform)
            perform_rb = add_check(0, base.perform_rb)
            perform_rs = add_check(0, base.perform_rs)

            def setopt(self, option: int, value: Any, **named: Any) -> None:
                base.setopt(self, option, value, **named)
                record_option(self, option, value)

            def setopt_string(self, option: int, value: Any) -> None:
                base.setopt_string(self, option, value)
                record_option(self, option, value)

            def unsetopt(self, option: int) -> None:
                base.unsetopt(self, option)
                record_option(self, option, None)

            def reset(self) -> None:
                base.reset(self)
                self._sse_machine_options: dict[int, Any] = {}

        return Curl

    def derive_multi_type(base: Any) -> type:
        return type("CurlMulti", (base,), {"add_handle": add_check(1, base.add_handle)})

    def record_option(handle: Any, option: int, value: Any) -> None:
        """The dict is replaced, since `duphandle` shares it. Callbacks are not kept alive."""
        if option in methods or option in (pycurl.URL, pycurl.CUSTOMREQUEST, pycurl.HTTPHEADER):
            earlier = getattr(handle, "_sse_machine_options", {})
            others = {key: earlier[key] for key in earlier if key != option}
            handle._sse_machine_options = others | {option: value}  # noqa: SLF001

    patches = [Patch(pycurl, "Curl", derive_handle_type)]
    patches += [Patch(pycurl, "CurlMulti", derive_multi_type)]
    if async_multi := getattr(pycurl, "AsyncCurlMulti", None):
        patches += [Patch(async_multi, "add_handle", lambda original: add_check(1, original))]
    return patches

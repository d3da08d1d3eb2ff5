"""The environment variables of `sse-machine proxy`: `SSE_MACHINE_PROXY_` and an option's name.

`sse-machine run` does not read them. They describe a service, whose address, workers or `observe`
would break or disable the protection of a command that inherited them.
"""

import difflib
import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec

_PREFIX = "SSE_MACHINE_PROXY_"
_BOOLEANS = {"yes": "true", "on": "true", "no": "false", "off": "false"}
_LIST_OPTIONS = ("upstream", "stop_on")


class OptionVariables:
    """`values` has each option that a variable sets and that is not in `flags`.

    `types` has each option's type and its description. An empty variable counts as unset.
    """

    def __init__(
        self,
        environment: Mapping[str, str],
        types: Mapping[str, tuple[Any, str]],
        flags: Collection[str],
    ) -> None:
        self._environment, self._options = environment, [*types]
        self.values = {
            option: _parse_value(option, text, *types[option])
            for option in types
            if option not in flags and (text := environment.get(_get_name(option), "").strip())
        }

    @contextmanager
    def name_in_errors(self, *options: str) -> Iterator[None]:
        """Add a note to an exception, which names the variables that set any of `options`."""
        try:
            yield
        except Exception as error:
            if names := [_get_name(option) for option in options if option in self.values]:
                error.add_note(f"from {' or '.join(names)}")
            raise

    def warn_of_misspellings(self) -> None:
        """An unknown name is no error, since Kubernetes sets some with a service's prefix."""
        for name in self._environment:
            option = name.upper().removeprefix(_PREFIX).lower()
            if len(option) == len(name):
                continue
            matches = difflib.get_close_matches(option, self._options, 1, 0.75)
            if matches and name != (expected := _get_name(matches[0])):
                logging.getLogger("sse_machine").warning(
                    "the variable %s is ignored: did you mean %s?", name, expected
                )


def _get_name(option: str) -> str:
    return _PREFIX + option.upper()


def _parse_value(option: str, text: str, value_type: Any, description: str) -> Any:
    if option in _LIST_OPTIONS:
        if items := text.replace(",", " ").split():
            return items
        raise ValueError(f"{_get_name(option)} must have at least one item, got {text!r}")
    try:
        value = _BOOLEANS.get(text.lower(), text) if value_type is bool else text
        return msgspec.convert(value, value_type, strict=False)
    except ValueError:
        raise ValueError(f"{_get_name(option)} must be {description}, got {text!r}") from None

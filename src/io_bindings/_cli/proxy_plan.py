"""Builds the plan of `sse-machine proxy` from its flags, its variables and its `--config` file.

The precedence is: a flag, a variable, an upstream's own table, the top level of the file.
Unlike a settings file, this one is named explicitly, so any mistake in it is an error.
"""

import difflib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any

import msgspec

from sse_machine import Limits
from sse_machine._types.options import CallOptions

from .._settings import Layers, read_toml
from . import options
from .proxy_log import FORMATS
from .proxy_variables import OptionVariables

_NAMED_UPSTREAM = re.compile(r"([^:/=]*)=(.*)", re.DOTALL)
_POLICY_FLAGS = tuple(field.name for field in fields(options.PolicyFlags))

# Each key's type, and its description.
_STRING, _BOOLEAN = (str, "a string"), (bool, "true or false")
_STRINGS = (str | list[str], "a string, or a list of them")
_POSITIVE_INTEGER = (Annotated[int, msgspec.Meta(ge=1)], "a positive integer")
_TABLE = (dict[str, Any], "a table")
_TABLE_VALUES = {
    "policy": _BOOLEAN,
    "limits": _POSITIVE_INTEGER,
    "timeouts": (Annotated[float, msgspec.Meta(gt=0)], "a positive number of seconds, or inf"),
}
_BY_DEFAULT_TYPE = {
    bool: _BOOLEAN,
    str: _STRING,
    int: (Annotated[int, msgspec.Meta(ge=0)], "a non-negative integer"),
}
_CALL_KEYS = {
    field.name: _BY_DEFAULT_TYPE.get(type(field.default), _TABLE) for field in fields(CallOptions)
}
_UPSTREAM_KEYS = {"url": _STRING, **_CALL_KEYS}
_FILE_KEYS = {
    "upstream": _STRINGS,
    "upstreams": _TABLE,
    "listen": _STRING,
    **_CALL_KEYS,
    **dict.fromkeys(_POLICY_FLAGS, _BOOLEAN),
    "ledger": _STRING,
    "stop_on": _STRINGS,
    "record_rejected": _STRING,
    "workers": _POSITIVE_INTEGER,
    "max_calls": _POSITIVE_INTEGER,
    "websocket": _BOOLEAN,
    "drain_seconds": (Annotated[float, msgspec.Meta(ge=0)], "a non-negative number"),
    "log_format": _STRING,
    "verbose": _BOOLEAN,
}
_MAX_DRAIN_SECONDS = 86_400
_CHOICE_KEYS = ("hold", "unjudged")


@dataclass(frozen=True)
class UpstreamPlan:
    url: str
    options: CallOptions


@dataclass(frozen=True, kw_only=True)
class Plan:
    upstreams: dict[str, UpstreamPlan]  # one that serves every path has the name ""
    ledger: str | None
    stop_on: list[str] | None
    record_rejected: str | None
    workers: int
    max_calls: int | None
    drain_seconds: float
    log_format: str
    verbose: bool
    websocket: bool | None = None


class ProxyOptions:
    """`defaults` has every flag, and `flags` those that were given."""

    def __init__(
        self, defaults: Mapping[str, Any], flags: Mapping[str, Any], environment: Mapping[str, str]
    ) -> None:
        types = {key: each for key, each in _FILE_KEYS.items() if each is not _TABLE}
        self.variables = OptionVariables(environment, types | {"config": _STRING}, flags)
        self._overrides = {**self.variables.values, **flags}
        with self.variables.name_in_errors("config"):
            config = self._overrides.get("config")
            self._file = _read_config(Path(config)) if config else {}
        self._values = {**defaults, **self._file, **self._overrides}
        self.listen: str = self._values["listen"]
        self.verbose: bool = self._values["verbose"]
        self.log_format: str = self._values["log_format"].lower()
        with self.variables.name_in_errors("log_format"):
            if self.log_format not in FORMATS:
                raise ValueError(
                    f"--log-format must be one of: {', '.join(FORMATS)}; got {self.log_format!r}"
                )

    def build_plan(self, settings: Layers, *, needs_upstream: bool = True) -> Plan:
        values, name_in_errors = self._values, self.variables.name_in_errors
        with name_in_errors("upstream"):
            tables = self._build_upstream_tables()
        if needs_upstream and not tables:
            raise ValueError(
                "give --upstream, SSE_MACHINE_PROXY_UPSTREAM, "
                "or a --config file with [upstreams.NAME]"
            )
        with name_in_errors("drain_seconds"):
            if not (seconds := values["drain_seconds"]) <= _MAX_DRAIN_SECONDS:
                raise ValueError(
                    f"--drain-seconds must be at most {_MAX_DRAIN_SECONDS}, got {seconds:g}"
                )
        with name_in_errors("stop_on"):
            stop_on = _parse_stop_on(_to_list(values["stop_on"]))
        for key in self.variables.values.keys() & _CHOICE_KEYS:
            with name_in_errors(key):
                CallOptions(**{key: values[key].lower()})
        return Plan(
            upstreams={
                name: self._build_upstream(table, settings) for name, table in tables.items()
            },
            ledger=values["ledger"] or settings.get("ledger"),
            stop_on=stop_on,
            record_rejected=values["record_rejected"] or None,
            workers=values["workers"],
            max_calls=values["max_calls"],
            websocket=values.get("websocket"),
            drain_seconds=values["drain_seconds"],
            log_format=self.log_format,
            verbose=self.verbose,
        )

    def build_default_options(self, settings: Layers) -> CallOptions:
        """Return the options of an upstream that has no table of its own."""
        return self._build_upstream({"url": ""}, settings).options

    def _build_upstream_tables(self) -> dict[str, dict[str, Any]]:
        """`--upstream NAME=URL` adds or updates an upstream, and a bare URL replaces them all."""
        tables: dict[str, dict[str, Any]] = dict(self._file.get("upstreams", {}))
        urls = _parse_upstreams(_to_list(self._values["upstream"]))
        if "" in urls and tables:
            if "upstream" not in self._overrides:
                raise ValueError("with [upstreams.NAME], upstream needs a name too: NAME=URL")
            tables = {}
        for name, url in urls.items():
            tables[name] = tables.get(name, {}) | {"url": url}
        for name, table in tables.items():
            if "url" not in table:
                raise ValueError(f"[upstreams.{name}] needs url")
        return tables

    def _build_upstream(self, table: dict[str, Any], settings: Layers) -> UpstreamPlan:
        values = {**self._values, **table, **self._overrides}
        scalars = {key: values[key] for key in _CALL_KEYS.keys() - _TABLE_VALUES}
        tables = {key: self._file.get(key, {}) | table.get(key, {}) for key in _TABLE_VALUES}
        # A variable that is false turns off the same flag in the file.
        file_flags = {key: self._file.get(key, False) for key in _POLICY_FLAGS if values.get(key)}
        policy = replace(_get_policy_flags(file_flags).apply(), **tables["policy"])
        call_options = CallOptions(
            **scalars | {key: scalars[key].lower() for key in _CHOICE_KEYS},
            policy=_get_policy_flags(self._overrides).apply(policy),
            limits=Limits(**tables["limits"]),
            timeouts=replace(settings.timeouts(), **tables["timeouts"]),
        )
        return UpstreamPlan(table["url"], call_options)


def _get_policy_flags(values: Mapping[str, Any]) -> options.PolicyFlags:
    return options.PolicyFlags(**{key: values.get(key, False) for key in _POLICY_FLAGS})


def _read_config(path: Path) -> dict[str, Any]:
    os.stat(path)  # a settings file may be absent, but this one may not
    try:
        values = _validate_table(read_toml(path), _FILE_KEYS, "")
        for name, table in values.get("upstreams", {}).items():
            prefix = f"upstreams.{name}"
            if not (name and isinstance(table, dict)):
                raise ValueError(f"needs a name and a table for {prefix}: [upstreams.NAME]")
            values["upstreams"][name] = _validate_table(table, _UPSTREAM_KEYS, f"{prefix}.")
    except ValueError as error:
        raise ValueError(f"{path} {error}") from None
    for key in ("ledger", "record_rejected"):  # a service's working directory is not the operator's
        if values.get(key) and "://" not in values[key]:
            values[key] = str(path.parent / os.path.expanduser(values[key]))
    return values


def _validate_table(table: dict[str, Any], known: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Return the table with normalized keys. A key may have `-` or `_`, and any letter case."""
    values: dict[str, Any] = {}
    for raw_key, value in table.items():
        key = raw_key.lower().replace("-", "_")
        if key not in known:
            raise ValueError(f"has the unknown key {prefix}{raw_key}{_get_hint(key, known)}")
        if key in values:
            raise ValueError(f"has the key {prefix}{raw_key} twice")
        value_type, description = known[key]
        try:
            values[key] = msgspec.convert(value, value_type)
        except ValueError:
            raise ValueError(
                f"has an invalid {prefix}{raw_key}: it must be {description}"
            ) from None
        if key in _TABLE_VALUES:
            names = (field.name for field in fields(getattr(CallOptions(), key)))
            values[key] = _validate_table(
                value, dict.fromkeys(names, _TABLE_VALUES[key]), f"{prefix}{key}."
            )
    return values


def _get_hint(key: str, known: Mapping[str, Any]) -> str:
    if key in ("models", "contracts"):
        return ": a contract counts only in the system settings file"
    if key in _FILE_KEYS:
        return ": put it at the top of the file, before any table"
    if key in _UPSTREAM_KEYS:
        return ": put it in [upstreams.NAME]"
    close = difflib.get_close_matches(key, known, 1)
    return f": did you mean {close[0].replace('_', '-')}?" if close else ""


def _to_list(value: str | list[str] | tuple[str, ...] | None) -> list[str] | None:
    """An empty list in the file is a value. An absent flag is an empty tuple, and gives `None`."""
    if isinstance(value, list):
        return value
    return [value] if isinstance(value, str) else list(value or ()) or None


def _parse_upstreams(given: list[str] | None) -> dict[str, str]:
    given = given or []
    named = {found[1]: found[2] for found in map(_NAMED_UPSTREAM.fullmatch, given) if found}
    if len(given) == 1 and not named:
        return {"": given[0]}
    if len(named) < len(given) or "" in named:
        raise ValueError("with several upstreams, each needs its own name: --upstream NAME=URL")
    return named


def _parse_stop_on(given: list[str] | None) -> list[str] | None:
    if given is None:
        return None
    failures = [each.lower() for each in given]
    if "none" in failures and len(failures) > 1:
        raise ValueError("--stop-on none cannot be combined with a failure")
    return [each for each in failures if each != "none"]

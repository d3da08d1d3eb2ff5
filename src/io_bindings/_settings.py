"""Settings, read from the system's, the user's and the project's file.

Each key counts only in some of them: a contract relaxes validation, so only the system file can
give one. Whatever is wrong with a file is reported and disabled, and never raises.
"""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple
lazy import tomllib

lazy import platformdirs

from sse_machine import RouteContract, Timeouts
from sse_machine._http.url import parse_url
from sse_machine._validator.contract import is_valid_contract

from ._permissions import find_foreign_write_access

# Not from platformdirs, whose system path follows an environment variable.
SYSTEM_FILE = Path(
    r"C:\ProgramData\sse-machine\settings.toml"
    if sys.platform == "win32"
    else "/etc/sse-machine/settings.toml"
)
PROJECT_FILE_NAME = "sse-machine.toml"
CONTRACT_TABLE = "models.routeContractEOF"
CONTRACT_KEYS = ("model", "baseUrl", "identitySha256")
TIMEOUT_KEYS = tuple(f"timeouts.{field.name}" for field in fields(Timeouts))

type StrPath = str | os.PathLike[str]

_ANY_LAYER = ("system", "user", "project")
_SCOPES = {
    CONTRACT_TABLE: ("system",),
    # A cloned repository must not choose where keys or records go.
    "baseUrl": ("system", "user"),
    "ledger": ("system", "user"),
    "model": _ANY_LAYER,
    **dict.fromkeys(TIMEOUT_KEYS, _ANY_LAYER),
}
_MAX_FILE_BYTES = 1024 * 1024
_POLL_INTERVAL_SECONDS = 1.0
_log = logging.getLogger("sse_machine")


@dataclass(frozen=True)
class Refusal:
    """Something in a settings file that took no effect. `key` is empty for the whole file."""

    path: Path
    key: str
    reason: str

    def __str__(self) -> str:
        return (
            f"{self.path}: {self.key!r} {self.reason}" if self.key else f"{self.path} {self.reason}"
        )


@dataclass(frozen=True)
class Settings:
    """The contracts in force, what was refused, and warnings about what did take effect."""

    contracts: tuple[RouteContract, ...]
    refused: tuple[Refusal, ...]
    warnings: tuple[str, ...] = ()

    @classmethod
    def load(
        cls,
        *,
        system: StrPath | None = None,
        user: StrPath | None = None,
        project: StrPath | None = None,
    ) -> Settings:
        """Read the given files, or the usual ones. Never raises: it reports, and logs, instead."""
        return load_layers(system, user, project).settings


@dataclass(frozen=True, repr=False)
class Layers:
    """The settings with the command line's own values, and the file that gave each of those.

    The project's file wins over the user's, and that over the system's.
    """

    settings: Settings
    files: Mapping[str, Path]
    values: Mapping[str, tuple[Any, Path]]

    def get(self, key: str) -> Any:
        return self.values[key][0] if key in self.values else None

    def timeouts(self) -> Timeouts:
        given = {key.partition(".")[2]: self.get(key) for key in TIMEOUT_KEYS if self.get(key)}
        return replace(Timeouts(), **given)


def load_layers(
    system: StrPath | None = None, user: StrPath | None = None, project: StrPath | None = None
) -> Layers:
    files = {"system": Path(system or SYSTEM_FILE)}
    with suppress(RuntimeError):  # a service's user may have no home directory
        files["user"] = Path(
            user or platformdirs.user_config_path("sse-machine", appauthor=False) / "settings.toml"
        )
    with suppress(OSError):  # the working directory may have been deleted
        files["project"] = Path(project or PROJECT_FILE_NAME).absolute()
    contents = {layer: _read_bytes(path) for layer, path in files.items()}
    return _load(files, contents, _check_permissions(files["system"], contents["system"]))


def create_contract_source(
    given: Iterable[RouteContract] | None,
) -> Callable[[], tuple[RouteContract, ...]]:
    """What gives the contracts for a call that begins now. `None` means the system file's."""
    if given is None:
        return _SystemContracts().current
    fixed = tuple(given)
    return lambda: fixed


class _Unreadable(NamedTuple):
    reason: str


class _SystemContracts:
    """Follows the system file, so that deleting a contract rolls it back without a restart.

    It compares the content, since a file's time and size can stay the same through an edit.
    """

    def __init__(self) -> None:
        self._path = SYSTEM_FILE
        self._next_poll_time = float("-inf")
        self._loaded: tuple[object, tuple[RouteContract, ...]] = (None, ())
        self.current()

    def current(self) -> tuple[RouteContract, ...]:
        if (now := time.monotonic()) >= self._next_poll_time:
            content = _read_bytes(self._path)
            state = content, _check_permissions(self._path, content) if content else None
            if state != self._loaded[0]:  # so that an error is logged once
                layers = _load({"system": self._path}, {"system": content}, state[1])
                self._loaded = state, layers.settings.contracts
            self._next_poll_time = now + _POLL_INTERVAL_SECONDS
        return self._loaded[1]


def _load(
    files: Mapping[str, Path],
    contents: Mapping[str, bytes | _Unreadable],
    permission_error: str | None,
) -> Layers:
    contracts: list[RouteContract] = []
    refused: list[Refusal] = []
    values: dict[str, tuple[Any, Path]] = {}
    for layer, path in files.items():
        try:
            entries = list(_iter_entries(_parse(contents[layer])))
        except ValueError as error:
            consequence = "contracts are OFF" if layer == "system" else "it is ignored"
            refused.append(Refusal(path, "", f"{error}, so {consequence}"))
            continue
        for key, value in entries:
            try:
                if key not in _SCOPES:
                    raise ValueError("is not a setting")
                if layer not in _SCOPES[key]:
                    raise ValueError(f"counts only in the {' or '.join(_SCOPES[key])} file")
                if key == CONTRACT_TABLE:
                    parsed = _parse_contract(value)
                    if parsed and permission_error:
                        raise ValueError(f"is OFF, because the file {permission_error}")
                    contracts += parsed
                elif value != "":
                    values[key] = _validate_value(key, value, path), path
            except ValueError as error:
                refused.append(Refusal(path, key, str(error)))
    remedy = "let only root write to it and to its directories"
    warnings = (f"{files['system']} {permission_error}: {remedy}",) if permission_error else ()
    for problem in (*refused, *warnings):
        _log.warning("sse-machine settings: %s", problem)
    return Layers(Settings(tuple(contracts), tuple(refused), warnings), files, values)


def _check_permissions(path: Path, content: bytes | _Unreadable) -> str | None:
    """Return why the system file, just read as `content`, cannot be trusted with a contract."""
    try:
        access = find_foreign_write_access(path)
    except OSError as error:  # the file is absent or unreadable, or was removed after the read
        has_content = isinstance(content, bytes) and content
        return f"cannot be checked for permissions ({error.strerror})" if has_content else None
    return access and f"can be written by other users ({access})"


def _read_bytes(path: Path) -> bytes | _Unreadable:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except FileNotFoundError, NotADirectoryError:
        return b""
    except OSError as error:
        return _Unreadable(f"cannot be read ({error.strerror})")
    return _Unreadable("is larger than 1 MiB") if len(data) > _MAX_FILE_BYTES else data


def read_toml(path: Path) -> dict[str, Any]:
    """An absent file is empty. The text of a `ValueError` is made to follow the file's name."""
    return _parse(_read_bytes(path))


def _parse(data: bytes | _Unreadable) -> dict[str, Any]:
    if isinstance(data, _Unreadable):
        raise ValueError(data.reason)
    if not data:
        return {}  # the usual case, which need not import tomllib
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("is not UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is not valid TOML ({error})") from None


def _iter_entries(document: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each setting under its dotted name, and each contract table by itself."""
    for name, value in document.items():
        is_table = isinstance(value, dict) and name.lower() in ("models", "timeouts")
        for key, item in value.items() if is_table else [("", value)]:
            dotted = _normalize_key(f"{name}.{key}" if is_table else name, _SCOPES)
            is_array = dotted == CONTRACT_TABLE and isinstance(item, list)
            yield from ((dotted, each) for each in (item if is_array else [item]))


def _normalize_key(key: str, known: Iterable[str]) -> str:
    return next((name for name in known if name.lower() == key.lower().replace("_", "")), key)


def _parse_contract(table: object) -> list[RouteContract]:
    given: dict[str, Any] = table if isinstance(table, dict) else {"": table}
    fields = {_normalize_key(key, CONTRACT_KEYS): value for key, value in given.items()}
    if not all(key in CONTRACT_KEYS and isinstance(value, str) for key, value in fields.items()):
        raise ValueError(f"takes only the strings {', '.join(CONTRACT_KEYS)}: this contract is OFF")
    model, base_url, digest = (fields.get(key, "").strip() for key in CONTRACT_KEYS)
    if not (model and base_url and digest):
        return []
    if not is_valid_contract(RouteContract(model, base_url, digest)):
        raise ValueError(
            "has a wrong digest, or a base URL that is not plain https: this contract is OFF"
        )
    return [RouteContract.for_route(model, base_url)]


def _validate_value(key: str, value: Any, path: Path) -> Any:
    if key in TIMEOUT_KEYS:
        if type(value) not in (int, float) or not value > 0:
            raise ValueError("must be a positive number of seconds, or inf")
    elif not isinstance(value, str):
        raise ValueError("must be a string")
    elif key == "baseUrl":
        parse_url(value, "is a URL that")
    elif key == "ledger" and "://" not in value:
        return str(path.parent / os.path.expanduser(value))
    return value

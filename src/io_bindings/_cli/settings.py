"""`sse-machine settings`: what is in force, and from which file. A URL's secrets are hidden."""

import logging
import os
from dataclasses import asdict
from typing import Any

import typer

from io_bindings._settings import CONTRACT_TABLE, TIMEOUT_KEYS, Layers, load_layers
from sse_machine import Timeouts

from . import options
from .terminal import print_line, show_json, show_rows


def settings(as_json: options.AsJson = False) -> None:
    """Show each setting, the file it came from, and what was refused. Exits 1 on a refusal."""
    logging.getLogger("sse_machine").addHandler(logging.NullHandler())  # they are shown below
    loaded = load_layers()
    values = _values(loaded)
    if as_json:
        show_json(
            {
                "files": {layer: str(path) for layer, path in loaded.files.items()},
                "values": values,
                "contracts": [asdict(contract) for contract in loaded.settings.contracts],
                "refused": [
                    {**asdict(each), "path": str(each.path)} for each in loaded.settings.refused
                ],
                "warnings": loaded.settings.warnings,
            }
        )
    else:
        _show(loaded, values)
    raise typer.Exit(1 if loaded.settings.refused else 0)


def _values(loaded: Layers) -> dict[str, dict[str, Any]]:
    defaults = dict(zip(TIMEOUT_KEYS, asdict(Timeouts()).values(), strict=True))
    values = {}
    for key in ("model", "baseUrl", "ledger", *TIMEOUT_KEYS):
        value, path = loaded.values.get(key, (defaults.get(key), None))
        shown = None if value == float("inf") else _without_secrets(value)
        values[key] = {"value": shown, "file": path and str(path)}
    return values


def _without_secrets(value: object) -> object:
    if not isinstance(value, str) or "://" not in value:
        return value
    scheme, _, rest = value.partition("://")
    user, at, rest = rest.rpartition("@")
    if "?" in user:  # a password may hold a `?` and a query an `@`, so any part may be secret
        return f"{scheme}://***"
    place, has_query, _ = rest.partition("?")
    return f"{scheme}://{'***@' if at else ''}{place}{'?***' if has_query else ''}"


def _show(loaded: Layers, values: dict[str, dict[str, Any]]) -> None:
    print_line("Files", "bold")
    files = loaded.files.items()
    show_rows((layer, path, "" if os.path.exists(path) else "(absent)") for layer, path in files)
    print_line("\nValues", "bold")
    rows = [(key, each["value"] or "-", each["file"] or "default") for key, each in values.items()]
    routes = [f"{contract.model} at {contract.base_url}" for contract in loaded.settings.contracts]
    rows += [(CONTRACT_TABLE, route, loaded.files["system"]) for route in routes]
    show_rows(rows if routes else [*rows, (CONTRACT_TABLE, "off", "default")])
    if loaded.settings.refused:
        print_line("\nRefused", "bold red")
        show_rows((refusal,) for refusal in loaded.settings.refused)
    if loaded.settings.warnings:
        print_line("\nWarnings", "bold yellow")
        show_rows((warning,) for warning in loaded.settings.warnings)

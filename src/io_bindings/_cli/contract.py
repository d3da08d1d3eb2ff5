"""`sse-machine contract`: writes a route's table, so that nobody computes a digest by hand."""

import json

from io_bindings._settings import CONTRACT_KEYS, CONTRACT_TABLE, load_layers
from sse_machine import RouteContract

from . import options
from .terminal import usage_errors_exit


def contract(base_url: options.BaseUrl = None, model: options.Model = None) -> None:
    """Print a route's table for the system settings file. Makes no request."""
    with usage_errors_exit():
        layers = load_layers()
        model = options.required(model, layers, "model", "--model")
        base_url = options.required(base_url, layers, "baseUrl", "--base-url")
        table = as_table(RouteContract.for_route(model, base_url))
    print(f"\n{table}")  # the file that it is appended to may lack its last line end


def as_table(route: RouteContract) -> str:
    """An array-of-tables entry, so that one for another route can be appended after it."""
    values = (route.model, route.base_url, route.identity_sha256)
    if not all(value.isprintable() for value in values):
        raise ValueError("the model's name and the base URL must be printable text")
    quoted = (json.dumps(value, ensure_ascii=False) for value in values)
    lines = map(" = ".join, zip(CONTRACT_KEYS, quoted, strict=True))
    return "\n".join([f"[[{CONTRACT_TABLE}]]", *lines])

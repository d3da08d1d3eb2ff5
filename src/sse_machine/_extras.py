"""The check that an optional feature's dependencies are installed."""

from importlib import import_module


def require_extra(extra: str, *modules: str) -> None:
    """Import `modules`, or raise an `ImportError` with the command that installs `extra`."""
    for module in modules:
        try:
            import_module(module)
        except ModuleNotFoundError as error:
            # The project is not on PyPI, so the command names a directory.
            raise ModuleNotFoundError(
                f"this feature needs the extra `{extra}` (no module named {error.name!r}): "
                f'run pip install ".[{extra}]" in a clone of sse-machine',
                name=error.name,
            ) from None

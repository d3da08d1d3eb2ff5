"""The scripts. Each dialect has a module here, under its own name, that defines `SCRIPT`."""

from functools import cache
from importlib import import_module

from ..._dialects import find_dialect
from .script import Script


@cache
def find_script(dialect: str) -> Script:
    script: Script = import_module(f".{find_dialect(dialect).name}", __name__).SCRIPT
    return script

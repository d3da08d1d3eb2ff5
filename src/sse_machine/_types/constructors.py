"""A faster way to create the frozen dataclasses that every response needs."""

from typing import Any


def create_mutable_class(frozen_class: Any) -> Any:
    """Return a class with the slots of `frozen_class`, a frozen dataclass, and no methods.

    Assign every field of an instance, and then set its `__class__` to `frozen_class`. That is
    several times as fast as a frozen `__init__`, which calls `object.__setattr__` for each field.
    """
    return type(frozen_class.__name__, (), {"__slots__": frozen_class.__slots__})

"""Choices that follow from a seed alone, and are the same on every Python.

The core may not import `random`, whose sequences are not promised to last either.
"""

from collections.abc import Sequence
from hashlib import shake_128
from struct import Struct

_BLOCK = Struct("<128I")


class SeededRandom:
    def __init__(self, seed: int) -> None:
        self._state = b"%d" % seed
        self._numbers: list[int] = []

    def below(self, bound: int) -> int:
        if not self._numbers:
            self._state = shake_128(self._state).digest(_BLOCK.size)
            self._numbers = list(_BLOCK.unpack(self._state))
        return self._numbers.pop() % bound

    def one_in(self, odds: int) -> bool:
        return self.below(odds) == 0

    def pick[T](self, choices: Sequence[T]) -> T:
        return choices[self.below(len(choices))]

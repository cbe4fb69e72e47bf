"""A mapping whose values are made when they are first asked for."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

Value = TypeVar("Value")


class LazyMapping(Mapping[str, Value]):
    def __init__(self, keys: Iterable[str], make: Callable[[str], Value]) -> None:
        self._values: dict[str, Value | None] = dict.fromkeys(keys)
        self._make, self._making = make, threading.RLock()

    def __getitem__(self, key: str) -> Value:
        if (value := self._values[key]) is None:
            with self._making:
                value = self._values[key] = self._values[key] or self._make(key)
        return value

    def __setitem__(self, key: str, value: Value) -> None:
        self._values[key] = value

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

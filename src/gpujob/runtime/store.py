"""Records in memory, by key and by index."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Generic

from gpujob.runtime.records import Key, R, key_of

Indexes = Mapping[str, Callable[[R], Iterable[Hashable]]]


class Store(Generic[R]):
    """Holds records by key, and finds them through named indexes.

    Each index is a function from a record to the values under which it can be found. Whatever a
    read returns is a snapshot, which stays as it is across an `await`.
    """

    def __init__(self, indexes: Indexes[R] | None = None) -> None:
        self._records: dict[Key, R] = {}
        self._indexes = {name: _Index(values) for name, values in (indexes or {}).items()}

    def __len__(self) -> int:
        return len(self._records)

    def __iter__(self) -> Iterator[R]:
        return iter(list(self._records.values()))

    def get(self, key: Key) -> R | None:
        return self._records.get(key)

    def by_index(self, name: str, value: Hashable) -> list[R]:
        return self._indexes[name].find(value)

    def put(self, record: R) -> R | None:
        """Store a record, and return the one that it replaces."""
        key = key_of(record)
        old = self.remove(key)
        self._records[key] = record
        for index in self._indexes.values():
            index.add(key, record)
        return old

    def remove(self, key: Key) -> R | None:
        old = self._records.pop(key, None)
        if old is not None:
            for index in self._indexes.values():
                index.remove(key, old)
        return old


class _Index(Generic[R]):
    def __init__(self, values: Callable[[R], Iterable[Hashable]]) -> None:
        self._values = values
        self._buckets: dict[Hashable, dict[Key, R]] = {}

    def find(self, value: Hashable) -> list[R]:
        return list(self._buckets.get(value, {}).values())

    def add(self, key: Key, record: R) -> None:
        for value in self._values(record):
            self._buckets.setdefault(value, {})[key] = record

    def remove(self, key: Key, record: R) -> None:
        for value in set(self._values(record)):
            bucket = self._buckets[value]
            del bucket[key]
            if not bucket:
                del self._buckets[value]

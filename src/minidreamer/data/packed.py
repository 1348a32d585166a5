"""A list that keeps its items compressed, so that a long episode of pictures fits in memory."""

import pickle
import zlib
from collections.abc import Sequence
from typing import Any


class Packed(Sequence[Any]):
    """Each item is a copy, since some environments return the same array at every step."""

    def __init__(self) -> None:
        self._items: list[bytes] = []

    def append(self, item: Any) -> None:
        self._items.append(zlib.compress(pickle.dumps(item), level=1))

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            part = Packed()
            part._items = self._items[index]
            return part
        return pickle.loads(zlib.decompress(self._items[index]))

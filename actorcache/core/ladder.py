"""A priority queue for ranks that are whole numbers, and few."""

from collections import OrderedDict


class Ladder:
    """Keys by rank; within a rank, in order of arrival."""

    def __init__(self) -> None:
        self._rungs: dict[int, OrderedDict[bytes, None]] = {}
        self._lowest: int | None = None  # None until it is next asked for.

    def add(self, key: bytes, rank: int) -> None:
        if (rung := self._rungs.get(rank)) is None:
            rung = self._rungs[rank] = OrderedDict()
            if self._lowest is not None and rank < self._lowest:
                self._lowest = rank
        rung[key] = None

    def remove(self, key: bytes, rank: int) -> None:
        rung = self._rungs[rank]
        del rung[key]
        if not rung:
            del self._rungs[rank]
            if rank == self._lowest:
                self._lowest = None

    def lowest(self) -> bytes | None:
        if self._lowest is None:
            if not self._rungs:
                return None
            self._lowest = min(self._rungs)
        return next(iter(self._rungs[self._lowest]))

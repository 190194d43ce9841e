"""What the adaptive policy remembers of keys that have left."""

from struct import Struct
from zlib import crc32

_SLOT = Struct("=Idq")  # The key's checksum, its standing and its mark.
_SLOTS_PER_ENTRY = 8


class History:
    """A hash table in one buffer, where a key overwrites any other in its slot.

    It holds no objects, so it is freed at once, and it grows by linear hashing, so it is never
    rehashed. A key that is forgotten or mistaken for another costs a miss at worst.
    """

    def __init__(self) -> None:
        self._table = bytearray(_SLOTS_PER_ENTRY * _SLOT.size)
        self.slots = _SLOTS_PER_ENTRY

    def grow(self, entries: int) -> None:
        """Take one step towards the size that suits a cache of so many entries."""
        if self.slots < entries * _SLOTS_PER_ENTRY:
            twin = (self.slots - (1 << self.slots.bit_length() - 1)) * _SLOT.size
            self._table += self._table[twin : twin + _SLOTS_PER_ENTRY * _SLOT.size]
            self.slots += _SLOTS_PER_ENTRY

    def put(self, key: bytes, standing: float, mark: int) -> None:
        checksum = crc32(key) or 1
        _SLOT.pack_into(self._table, self._offset(checksum), checksum, standing, mark)

    def get(self, key: bytes) -> tuple[float, int] | None:
        checksum = crc32(key) or 1  # An empty slot has 0.
        found, standing, mark = _SLOT.unpack_from(self._table, self._offset(checksum))
        return (standing, mark) if found == checksum else None

    def _offset(self, checksum: int) -> int:
        half = 1 << self.slots.bit_length() - 1
        slot = checksum & 2 * half - 1
        return (slot if slot < self.slots else slot - half) * _SLOT.size

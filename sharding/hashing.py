"""PostgreSQL's `uuid_hash`, which decides a key's shard.

It is Bob Jenkins' lookup3 with PostgreSQL's own seed, here for exactly 16 bytes as a
little-endian server reads them.
"""

import struct
from uuid import UUID

_MASK = 0xFFFFFFFF
_SEED = (0x9E3779B9 + 16 + 3923095) & _MASK
_words = struct.Struct("<4I").unpack

# Multiplying a word by this lays two copies side by side, so one shift then rotates it.
_TWICE = 0x100000001


def uuid_hash(key: UUID) -> int:
    """Returns a signed 32-bit number. For speed, it masks only the words that it rotates."""
    first, second, third, fourth = _words(key.bytes)
    a, b, c = _SEED + first, _SEED + second, (_SEED + third) & _MASK

    a = ((a - c) ^ (c * _TWICE >> 28)) & _MASK
    c += b
    b = ((b - a) ^ (a * _TWICE >> 26)) & _MASK
    a += c
    c = ((c - b) ^ (b * _TWICE >> 24)) & _MASK
    b += a
    a = ((a - c) ^ (c * _TWICE >> 16)) & _MASK
    c += b
    b = ((b - a) ^ (a * _TWICE >> 13)) & _MASK
    a += c
    c = ((c - b) ^ (b * _TWICE >> 28)) & _MASK
    b = (b + a) & _MASK

    a += fourth
    c = ((c ^ b) - (b * _TWICE >> 18)) & _MASK
    a = ((a ^ c) - (c * _TWICE >> 21)) & _MASK
    b = ((b ^ a) - (a * _TWICE >> 7)) & _MASK
    c = ((c ^ b) - (b * _TWICE >> 16)) & _MASK
    a = ((a ^ c) - (c * _TWICE >> 28)) & _MASK
    b = ((b ^ a) - (a * _TWICE >> 18)) & _MASK
    c = ((c ^ b) - (b * _TWICE >> 8)) & _MASK
    return int(c - (1 << 32) if c >> 31 else c)


def key_with_hash(wanted: int) -> UUID:
    """Inverts the hash. Guessing would not do, since a shard may hold a single hash."""
    words = [0, 0, wanted]

    def rotated(index: int, bits: int) -> int:
        return (words[index % 3] & _MASK) * _TWICE >> (32 - bits)

    for step, bits in reversed(list(enumerate((14, 11, 25, 16, 4, 14, 24), 2))):
        words[step % 3] = (words[step % 3] + rotated(step - 1, bits)) ^ words[(step - 1) % 3]
    for step, bits in reversed(list(enumerate((4, 6, 8, 16, 19, 4)))):
        words[(step - 1) % 3] -= words[(step + 1) % 3]
        words[step % 3] = (words[step % 3] ^ rotated(step - 1, bits)) + words[(step - 1) % 3]
    return UUID(bytes=struct.pack("<4I", *((word - _SEED) & _MASK for word in words), 0))

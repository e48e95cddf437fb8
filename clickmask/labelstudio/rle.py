"""Label Studio's brush format: row-major RGBA values, run-length encoded into a bit stream.

The header holds the number of values (32 bits), the word size (5) and four widths of length fields (4 each).
A block is a flag, 2 bits that pick a width, its length, then one word to repeat or that many literal words.
Sizes, widths and lengths are stored minus one. Both directions work on runs and never build the 4·W·H array.
"""

import numpy as np

from clickmask.errors import InputError
from clickmask.geometry import NO_MASK, Integers, Mask, Size, ranges

_WIDTHS = np.array([3, 4, 8, 16])
_MAX_RUN = 2**16
_HEADER_BITS = 53
_LAYOUT = 0b00111_0010_0011_0111_1111  # 8-bit words and _WIDTHS
_CHUNK_BYTES = 2**18  # Reading takes some 200 times as much memory.
_DAMAGED = "A brush mask's RLE is damaged or cut short."
_OPAQUE_FROM = 128  # Hand-drawn strokes have soft edges.


def mask_to_rle(mask: Mask, size: Size) -> bytes:
    total = 4 * size.width * size.height
    rows, spans = mask.runs
    lengths = np.diff(4 * (rows[:, None] * size.width + spans).ravel(), prepend=0, append=total)
    values = np.arange(len(lengths)) % 2 * 255

    # Long runs are split, and empty ones vanish.
    pieces = -(-lengths // _MAX_RUN)
    stored = np.minimum(np.repeat(lengths, pieces) - ranges(0, pieces) * _MAX_RUN, _MAX_RUN) - 1
    choices = np.searchsorted(2**_WIDTHS, stored, side="right")
    widths = _WIDTHS[choices]
    blocks = ((4 | choices) << widths | stored) << 8 | np.repeat(values, pieces)
    header, header_bits = [total, _LAYOUT], [32, _HEADER_BITS - 32]
    return _pack(np.concatenate([header, blocks]), np.concatenate([header_bits, 11 + widths]))


def rle_to_mask(rle: bytes, size: Size) -> Mask:
    """Only alpha counts, as in the editor and its exports."""
    lengths, values = _read_runs(rle, 4 * size.width * size.height)
    ends = np.cumsum(lengths) // 4  # In pixels: alpha is the last of each four values.
    is_set = values >= _OPAQUE_FROM
    set_runs = np.flatnonzero(is_set)
    if not len(set_runs):
        return NO_MASK
    top = int(ends[set_runs[0] - 1] if set_runs[0] else 0) // size.width
    bottom = -(-int(ends[set_runs[-1]]) // size.width)
    counts = np.diff(ends.clip(top * size.width, bottom * size.width), prepend=top * size.width)
    return Mask.from_bits(np.repeat(is_set, counts).reshape(-1, size.width), top=top)


def _pack(fields: Integers, bits: Integers) -> bytes:
    """Fields of up to 32 bits, end to end. Each lies within two 32-bit words, and none overlap, so sums join them."""
    ends = np.cumsum(bits)
    last_words, shifted = (ends + 31) >> 5, fields << (-ends & 31)
    words = np.bincount(last_words, shifted & 2**32 - 1)
    words[:-1] += np.bincount(last_words, shifted >> 32)[1:]
    return words[1:].astype(">u4").tobytes()[: (ends[-1] + 7) // 8]


def _read_runs(rle: bytes, total: int) -> tuple[Integers, Integers]:
    """Lengths and values, where each literal word is a run of one."""
    header = int.from_bytes(rle[:7].ljust(7, b"\0")) >> 3
    if header >> 21 != total or header >> 16 & 31 != 7:
        raise InputError("A brush mask does not have its image's size, or is not in Label Studio's RLE.")
    widths = np.array([(header >> shift & 15) + 1 for shift in (12, 8, 4, 0)])

    parts, position, count = [], _HEADER_BITS, 0
    while count < total and position < 8 * len(rle):
        first, position = divmod(position, 8)
        chunk = rle[first : first + _CHUNK_BYTES + _MAX_RUN + 4]
        lengths, values, position = _read_chunk(chunk, position, widths, total - count)
        parts.append((lengths, values))
        position, count = 8 * first + position, count + int(lengths.sum())
    if count != total:
        raise InputError(_DAMAGED)
    return np.concatenate([lengths for lengths, _ in parts]), np.concatenate([values for _, values in parts])


def _read_chunk(chunk: bytes, position: int, widths: Integers, lacking: int) -> tuple[Integers, Integers, int]:
    """The runs of the blocks that start from bit `position` and within `_CHUNK_BYTES`, and the bit after them."""
    # Read a block at every bit, all at once. The real ones are the chain that starts at `position`.
    quads = np.ndarray(len(chunk) + 1, ">u4", chunk + bytes(4), strides=1).astype(np.uint32)
    ahead = (quads[:, None] << np.arange(8, dtype=np.uint32)).ravel()
    repeats, width = ahead >> 31 == 1, widths.astype(np.uint32)[ahead >> 29 & 3]
    length = (ahead << 3 >> 32 - width) + 1
    block_bits = 3 + width + 8 * np.where(repeats, 1, length)

    starts, end = [], 8 * min(len(chunk), _CHUNK_BYTES)
    bits_at, length_at = block_bits.data, length.data
    while lacking > 0 and position < end:
        starts.append(position)
        lacking -= length_at[position]
        position += bits_at[position]
    if position > 8 * len(chunk):
        raise InputError(_DAMAGED)

    at = np.array(starts, np.int64)
    words = np.where(repeats[at], 1, length[at]).astype(np.int64)
    values = ahead[np.repeat(at + 3 + width[at], words) + 8 * ranges(0, words)] >> 24
    return np.repeat(length[at] // words, words), values.astype(np.int64), position

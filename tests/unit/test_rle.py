import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from label_studio_sdk.converter import brush

from clickmask.errors import InputError
from clickmask.geometry import NO_MASK, Mask, Size
from clickmask.labelstudio.rle import mask_to_rle, rle_to_mask
from tests.support.pictures import block, disc

shapes = array_shapes(min_dims=2, max_dims=2, max_side=40)


@given(arrays(bool, shapes))
def test_the_sdk_reads_what_we_write(bits):
    rle = mask_to_rle(Mask.from_bits(bits), Size(*bits.shape[::-1]))
    assert (brush.decode_rle(list(rle)).reshape(*bits.shape, 4) == 255 * bits[..., None]).all()


@given(arrays(bool, shapes))
def test_a_mask_made_of_runs_equals_one_made_of_pixels(bits):
    pixels, size = Mask.from_bits(bits, 3, 2), Size(45, 45)
    runs = Mask.from_runs(*pixels.runs)
    assert (runs.window, runs.area, mask_to_rle(runs, size)) == (pixels.window, pixels.area, mask_to_rle(pixels, size))
    spots = np.random.default_rng(0).uniform(-1, 45, (50, 2)).tolist()
    assert [runs.contains(*spot) for spot in spots] == [pixels.contains(*spot) for spot in spots]
    assert np.array_equal(runs.bits, pixels.bits)


@given(st.data())
def test_we_read_the_alpha_that_the_sdk_writes(data):
    rgba = data.draw(arrays(np.uint8, (*data.draw(shapes), 4)))
    size = Size(*rgba.shape[1::-1])
    assert (rle_to_mask(bytes(brush.encode_rle(rgba.ravel())), size).within(size.window) == (rgba[..., 3] >= 128)).all()


@pytest.mark.parametrize(
    "mask",
    [NO_MASK, block(0, 0, 512, 256), block(0, 32, 512, 64), block(511, 255, 512, 256), disc(200, 100, 90)],
    ids=["empty", "full", "a run of exactly 65,536", "last pixel", "disc"],
)
def test_long_runs_are_split(mask):
    size = Size(512, 256)
    rle = mask_to_rle(mask, size)
    assert (brush.decode_rle(list(rle))[3::4] == 255 * mask.within(size.window).ravel()).all()
    assert rle_to_mask(rle, size).iou(mask) == 1


def test_the_editors_own_bytes():
    assert list(mask_to_rle(block(1, 0, 2, 1), Size(2, 1))) == [0, 0, 0, 8, 57, 27, 252, 96, 17, 255, 128]


def test_a_literal_block_of_several_words():
    header, literal = f"{8:032b}00111" + "0010001101111111", "0" + "00" + "111"
    bits = header + literal + "".join(f"{word:08b}" for word in (9, 9, 9, 0, 0, 0, 0, 200))
    rle = int(bits.ljust(128, "0"), 2).to_bytes(16)
    assert rle_to_mask(rle, Size(2, 1)).window == (1, 0, 2, 1)


def test_another_size_or_a_missing_end_is_refused():
    rle = mask_to_rle(disc(20, 20, 10), Size(40, 40))
    with pytest.raises(InputError, match="size"):
        rle_to_mask(rle, Size(40, 41))
    with pytest.raises(InputError, match="cut short"):
        rle_to_mask(rle[:-3], Size(40, 40))


def test_a_long_noisy_mask_is_read_in_chunks_and_in_bounded_memory():
    size, bits = Size(1500, 1000), np.random.default_rng(0).random((1000, 1500)) < 0.5
    rle = mask_to_rle(Mask.from_bits(bits), size)
    tracemalloc.start()
    mask = rle_to_mask(rle, size)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (mask.within(size.window) == bits).all()
    assert len(rle) > 2**20
    assert peak < 150 * 2**20

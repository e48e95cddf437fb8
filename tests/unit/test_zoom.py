from hypothesis import given
from hypothesis import strategies as st

from clickmask.geometry import Size, Window
from clickmask.segmentation.zoom import choose_among, choose_crop, is_cut_off


@given(st.integers(1, 12_000), st.integers(1, 12_000), st.integers(1, 2000), st.data())
def test_a_crop_lies_in_the_image_and_holds_its_object(width, height, side, data):
    size = Size(width, height)
    left, top = data.draw(st.integers(0, width - 1)), data.draw(st.integers(0, height - 1))
    extent = Window(left, top, left + side, top + side) & size.window
    crop = choose_crop(extent, size)
    assert crop & size.window == crop
    assert not is_cut_off(extent, crop, size)
    assert crop == size.window or max(extent.size) <= max(size) / 6


def test_objects_all_over_an_image_share_a_few_crops():
    size = Size(1024, 1024)
    spots = [(x, y) for x in range(0, 960, 20) for y in range(0, 960, 20)]
    assert len({choose_crop(Window(x, y, x + 64, y + 64), size) for x, y in spots}) == 7 * 7


def test_the_crop_stays_while_the_object_fits():
    size, current = Size(1024, 1024), Window(0, 0, 256, 256)
    assert choose_crop(Window(170, 170, 230, 230), size, current) == current
    assert choose_crop(Window(200, 200, 260, 260), size, current) != current


def test_among_few_crops_the_closest_that_holds_the_object_stands_in():
    size, near, far = Size(1024, 1024), Window(0, 0, 256, 256), Window(0, 0, 512, 512)
    speck, outside, large = Window(20, 20, 30, 30), Window(600, 600, 610, 610), Window(10, 10, 250, 250)
    assert [choose_among([far, near], it, size) for it in (speck, outside, large)] == [near, size.window, size.window]
    assert choose_among([near, usual := choose_crop(speck, size)], speck, size) == usual

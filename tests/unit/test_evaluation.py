import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from clickmask.errors import InputError
from clickmask.evaluation.folder import read_folder
from clickmask.geometry import NO_MASK
from clickmask.prompts import Point
from clickmask.segmentation.simulation import Truth, depth, next_click
from tests.support.pictures import DISC, SCENE, SIZE, block, union

INSIDE = DISC.within(SIZE.window)


def test_depths_are_exact_so_that_ties_always_fall_the_same_way():
    rng = np.random.default_rng(0)
    for _ in range(100):
        bits = ndimage.gaussian_filter(rng.random(rng.integers(8, 90, 2)), 4) > 0.49
        exact = ndimage.distance_transform_edt(np.pad(bits, 1))[1:-1, 1:-1]
        assert (depth(bits) == exact.astype(np.float32)).all()


def test_the_labeler_clicks_the_deepest_error_and_never_an_ignored_pixel():
    truth = Truth(block(10, 10, 31, 31), ignored=block(100, 0, 200, 100))
    assert next_click(truth, NO_MASK, []) == Point(20.5, 20.5)
    too_much = union(truth.mask, block(50, 50, 55, 55), truth.ignored)
    assert next_click(truth, too_much, []) == Point(52.5, 52.5, positive=False)
    assert next_click(truth, too_much, [Point(52.5, 52.5, positive=False)]).window != Point(52, 52).window
    assert next_click(truth, union(truth.mask, truth.ignored), []) is None
    assert truth.iou(too_much) == 441 / 466


def data_set(folder, mask, mask_name="a.png"):
    for name, picture in (("images/a.PNG", SCENE), (f"masks/{mask_name}", mask)):
        (folder / name).parent.mkdir()
        picture.save(folder / name)
    (folder / "images/Thumbs.db").touch()
    (folder / "masks/._a.png").touch()
    return folder


@pytest.mark.parametrize(
    "mask",
    [
        *(Image.fromarray(INSIDE).convert(mode) for mode in ("1", "L", "RGB", "RGBA", "P")),
        Image.fromarray(INSIDE.astype(np.uint8)),
        Image.fromarray(INSIDE.astype(np.uint16) * 255),
    ],
    ids=lambda mask: mask.mode,
)
def test_a_plain_mask_however_it_was_saved(tmp_path, mask):
    (example,) = read_folder(data_set(tmp_path, mask))
    (truth,) = example.load()[1]
    assert (truth.mask.iou(DISC), truth.ignored.area) == (1, 0)


def test_instances_labels_and_ignored_pixels(tmp_path):
    numbers = INSIDE.astype(np.uint8)
    numbers[:10, :10], numbers[-3:, -3:], numbers[0, -5:] = 2, 3, 255
    data_set(tmp_path, Image.fromarray(numbers))
    (tmp_path / "labels.json").write_text('{"a": {"1": "Pièce"}}', "utf-8-sig")
    truths = read_folder(tmp_path, min_area=60)[0].load()[1]
    assert [(it.mask.area, it.label, it.ignored.area) for it in truths] == [
        (DISC.area, "Pièce", 5),
        (100, None, 5),
    ]
    assert read_folder(tmp_path, max_objects=1)[0].count == 1


@pytest.mark.parametrize(
    ("mask", "name", "cause"),
    [
        (Image.fromarray(INSIDE), "b.png", "no file named a"),
        (Image.fromarray(INSIDE.T), "a.png", "240×320, but its image is 320×240"),
        (Image.fromarray(INSIDE).convert("L"), "a.jpg", "JPEG"),
        (SCENE, "a.png", "colours"),
        (Image.new("L", SIZE), "a.png", "no object"),
    ],
)
def test_an_unclear_data_set_is_refused(tmp_path, mask, name, cause):
    with pytest.raises(InputError, match=cause):
        read_folder(data_set(tmp_path, mask, name))[0].load()

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

from clickmask.errors import InputError
from clickmask.images.likeness import thumbnail_of
from clickmask.training.gate import Examination, chance_of
from clickmask.training.holdout import Ledger, SeenImage
from clickmask_backend.triggers import next_run_at
from tests.support.pictures import fried_egg


def seen(image, name):
    return SeenImage(digest=name, source_key=name, thumbnail=thumbnail_of(image))


IMAGES = [seen(fried_egg(seed)[0], str(hash((seed,)))) for seed in range(60)]


@given(st.lists(st.integers(12, 60), min_size=2, max_size=4))
def test_an_image_never_changes_sides(counts):
    ledger, trained, held = Ledger(), set(), set()
    for count in sorted(counts):
        ledger = Ledger.model_validate_json(ledger.model_dump_json())
        split = ledger.split(IMAGES[:count])
        assert len(split.held_out) >= 8
        trained, held = trained | set(split.training), held | set(split.held_out)
    assert not trained & held


def test_copies_of_a_held_out_image_are_neither_trained_on_nor_counted():
    ledger = Ledger()
    held = ledger.split(IMAGES[:12]).held_out[0]
    image = fried_egg(held)[0]
    copies = [
        image.resize((90, 60)),
        image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
        image.transpose(Image.Transpose.ROTATE_90),
        image.crop((2, 2, 180, 120)),
        ImageEnhance.Brightness(image).enhance(0.7),
    ]
    split = ledger.split([*IMAGES[:12], IMAGES[held], *(seen(it, f"copy {index}") for index, it in enumerate(copies))])
    assert sorted(split.duplicates) == list(range(12, 18))


@pytest.mark.parametrize(("count", "lacking"), [(0, 12), (1, 11), (5, 7), (11, 1)])
def test_too_few_images(count, lacking):
    with pytest.raises(InputError, match=f"annotate {lacking} more"):
        Ledger().split(IMAGES[:count])


def test_trying_one_holdout_again_and_again_does_not_let_luck_win():
    ledger, holdout, risks = Ledger(), list("abcdefgh"), []
    for _ in range(100):
        risks.append(ledger.allowed_risk(holdout))
        ledger.lost_on.append(holdout)
    assert sum(risks) < 0.085
    assert ledger.allowed_risk(holdout + list("ijklmnop")) < 0.001, "a large project keeps half of its holdout"
    assert ledger.allowed_risk(holdout + list("ijklmnopq")) == 0.05


@pytest.mark.parametrize("images", [8, 20])
def test_noise_passes_about_as_often_as_allowed(images):
    noise = np.random.default_rng(0).normal(size=(150, images))
    assert np.mean([chance_of(gains) <= 0.05 for gains in noise]) < 0.09
    assert chance_of([0] * images) == 1
    assert chance_of([0.1] * images) <= 1 / 256


@pytest.mark.parametrize(
    ("change", "is_better", "reason"),
    [
        ({}, True, "+0.050"),
        # Masks that nobody corrected, on which both models tie, do not block a gain on the others.
        ({"gains": [0.05] * 6 + [0] * 24, "weights": [1] * 6 + [0.2] * 24, "box_gains": [0] * 30}, True, "30 held-out"),
        ({"gains": [-0.05] * 8}, False, "no better"),
        ({"gains": [0.4] + [-0.01] * 7}, False, "could be chance"),
        ({"box_gains": [-0.01] * 8}, False, "from a box fell"),
        ({"use_of_image": [0.05, -0.05] * 4}, False, "wrong image"),
    ],
)
def test_the_verdict(change, is_better, reason):
    figures = {"gains": [0.05] * 8, "box_gains": [0] * 8, "weights": [1] * 8, "use_of_image": [0.4] * 8}
    verdict = Examination(**figures | change).verdict(0.05)
    assert (verdict.is_better, reason in verdict.reason) == (is_better, True)


def test_automatic_runs_need_more_new_work_as_a_project_grows():
    assert list(map(next_run_at, (0, 5, 12, 100, 10_000))) == [12, 12, 22, 125, 12_500]


def test_a_fixed_camera_does_not_make_all_images_duplicates():
    def frame(index):
        image = Image.linear_gradient("L").convert("RGB")
        image.paste("white", (left := index % 8 * 30, top := index // 8 * 40, left + 24, top + 24))
        return seen(image, str(index))

    assert Ledger().split(list(map(frame, range(24)))).duplicates == []

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickmask.geometry import Size, islands_of, union_of
from clickmask.labelstudio.config import Lazy, parse_config
from clickmask.labelstudio.config_template import create_config
from clickmask.prelabeling.instances import Field, find_objects
from clickmask.prelabeling.nesting import separate_objects
from clickmask.prelabeling.options import Mode, Style
from clickmask.prelabeling.proposals import Proposal, Proposals
from clickmask.prelabeling.scoring import tally
from clickmask.prelabeling.tiles import tiles_of
from clickmask.segmentation.simulation import Truth, depth
from tests.support.pictures import SIZE, block, disc

discs = st.builds(disc, st.integers(40, 280), st.integers(40, 200), st.integers(3, 39))


@given(st.builds(Size, st.integers(1, 6000), st.integers(1, 6000)), st.integers(500, 4000))
def test_tiles_cover_the_image_and_keep_to_their_side(size, side):
    tiles = tiles_of(size, side)
    assert all(max(tile.size) <= side and tile & size.window == tile for tile in tiles)
    for axis, length in enumerate(size):
        assert {pixel for tile in tiles for pixel in range(tile[axis], tile[axis + 2])} == set(range(length))


@given(st.lists(discs, max_size=6))
def test_islands_add_up_to_their_mask(masks):
    islands = islands_of(whole := union_of(masks))
    assert sum(island.area for island in islands) == whole.area
    assert union_of(islands).iou(whole) == 1


@given(st.lists(st.builds(Proposal, discs, st.floats(0, 1)), max_size=12))
def test_separate_objects_never_overlap(found):
    masks = [it.mask for it in separate_objects(found, SIZE)]
    assert sum(mask.area for mask in masks) == union_of(masks).area
    assert bool(masks) == bool(found)


def test_a_cluster_gives_way_to_its_members_and_a_part_to_its_whole():
    left, right, whole, part = block(10, 10, 40, 40), block(40, 10, 70, 40), disc(200, 120, 60), disc(200, 120, 10)
    masks = [left, right, union_of([left, right]), whole, disc(200, 120, 59), part, block(0, 0, *SIZE)]
    found = separate_objects([Proposal(mask, 0.9) for mask in masks], SIZE)
    assert sorted(it.mask.area for it in found) == [left.area, right.area, whole.area]


def field_of(objects, separation=()):
    classes, core = np.zeros((3, *SIZE[::-1]), np.float32), np.zeros(SIZE[::-1], np.float32)
    for mask, kind in objects:
        depths = depth(mask.within(SIZE.window))
        classes[kind][depths > 0], core = 1, np.maximum(core, depths / depths.max())
    classes[0] = 1 - classes[1:].sum(axis=0)
    return Field(classes, core, union_of(separation).within(SIZE.window).astype(np.float32))


def test_separation_splits_objects_that_touch_and_its_absence_keeps_a_dumbbell_whole():
    pair, other = [(disc(60, 60, 30), 1), (disc(115, 60, 30), 1)], (disc(200, 150, 20), 2)
    for separation, labels in (([block(84, 30, 92, 90)], ["A", "A", "B"]), ([], ["A", "B"])):
        found = find_objects(field_of([*pair, other, (disc(9, 9, 2), 1)], separation), ["A", "B"], SIZE, min_area=30)
        assert [it.label for it in found] == labels
    assert find_objects(field_of([]), ["A", "B"], SIZE, 1) == []


def test_confidence_falls_with_doubt():
    sure = field_of([(disc(60, 60, 30), 1)])
    doubtful = Field(0.7 * sure.classes + 0.1, sure.core, sure.separation)
    assert doubtful.confidence < 0.5 < sure.confidence == field_of([]).confidence == 1


@pytest.mark.parametrize(
    ("style", "labels"),
    [
        (Style(), ["Car", "Car", "Road", "Road"]),
        (Style(mode=Mode.SEMANTIC), ["Car", "Road"]),
        (Style(mode=Mode.PANOPTIC, stuff=("Road",)), ["Car", "Car", "Road"]),
    ],
)
def test_styles(style, labels):
    objects = [Proposal(disc(30 * at, 30, 10), 1, label) for at, label in enumerate(["Car", "Road"] * 2, start=1)]
    regions = Proposals(objects, 1).arranged(style)
    assert sorted(it.label for it in regions) == labels
    assert sum(it.mask.area for it in regions) == 4 * objects[0].mask.area


def test_objects_without_a_label_are_merged_only_where_there_is_no_choice_of_label():
    found = Proposals([Proposal(disc(30, 30, 10), 1), Proposal(disc(60, 30, 10), 1)], 1)
    assert [it.label for it in found.arranged(Style(mode=Mode.SEMANTIC))] == [None, None]
    assert [it.label for it in found.arranged(Style(mode=Mode.PANOPTIC, stuff=("Road",)), "Road")] == ["Road"]


def test_scoring_matches_each_object_once_by_label_and_forgives_what_is_unknown():
    one, two, elsewhere = disc(50, 50, 20), disc(150, 50, 20), disc(250, 50, 20)
    truths = [Truth(one, "Cat"), Truth(two, "Dog")]
    proposals = [Proposal(one, 1, "Cat"), Proposal(two, 1, "Cat"), Proposal(elsewhere, 1, "Cat")]
    assert tally(proposals, truths).f1 == 2 / 5
    assert tally(proposals, truths, unknown=elsewhere).f1 == 2 / 4
    assert tally(proposals, truths, unknown=elsewhere).ious == {"Cat": 0.5, "Dog": 0}
    assert tally([Proposal(two, 1), Proposal(two, 1)], truths).f1 == 2 / 4


def test_objects_never_go_to_the_controls_for_lazy_labels():
    config = parse_config(create_config(["Cat", "Dog"], lazy=True))
    assert {"rough", "between"} < config.controls.keys()
    assert {config.target("image", labels).drawing.name for labels in ([], ["Dog"])} == {"mask"}


def test_only_the_exact_names_make_a_control_lazy():
    names = ("rough", "between_image", "rough_surface", "Rough")
    assert [Lazy.of(name, "image") for name in names] == [Lazy.ROUGH, Lazy.BETWEEN, None, None]


def test_a_label_of_another_image_is_not_forced_on_this_one():
    config = parse_config(create_config(["Cat"]))
    assert [config.takes("image", label) for label in ("Cat", "Road")] == [True, False]

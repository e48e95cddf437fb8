import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks.lazy import lazy_marks
from clickmask.geometry import Size, union_of
from clickmask.models.embedding import Embedding
from clickmask.prelabeling.everything import Everything
from clickmask.prelabeling.learned import Learned
from clickmask.prelabeling.learning import learn
from clickmask.prelabeling.marks import Marks
from clickmask.prelabeling.network import ExpansivePath, feature_maps
from clickmask.prelabeling.options import Habits
from clickmask.prelabeling.prompting import read_prompts
from clickmask.prelabeling.proposals import Proposal
from clickmask.prelabeling.scoring import tally
from clickmask.prelabeling.scout import Scout
from clickmask.prelabeling.sheets import all_objects, draw_sheet
from clickmask.prompts import Box
from clickmask.segmentation.scene import LocalScene
from clickmask.segmentation.simulation import Truth
from clickmask.segmentation.view import View
from tests.support.pictures import CELLS_SIZE, cells

pytestmark = pytest.mark.slow

LABELS = ["Blue", "Red"]


@pytest.fixture(scope="module")
def samples(encoder):
    """Scenes and their objects."""
    return [
        (LocalScene(image, encoder), [Truth(mask, label) for label, masks in objects.items() for mask in masks])
        for image, objects in map(cells, range(3))
    ]


def sheet_of(scene, marks, decoder):
    objects = all_objects(marks, decoder, scene, [scene.size.window])
    return draw_sheet(scene, View(scene.size.window, decoder.family), objects, marks, LABELS)


@pytest.fixture(scope="module")
def network(samples, decoder):
    """From one image with a third of its objects drawn, and one with lazy labels."""
    (partly, some), (lazily, others) = samples[:2]
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    sheets = [
        sheet_of(partly, Marks(some[::3]), decoder),
        sheet_of(lazily, lazy_marks(others, CELLS_SIZE, rng), decoder),
    ]
    scout = Scout(sheets)
    assert [scout.withhold_unmarked([sheet]) for sheet in sheets] == [True, False]
    return ExpansivePath.from_bytes(learn(sheets, 60, rng, lambda: None).to_bytes(), len(LABELS), "cpu")


def test_a_window_of_tokens_gives_what_all_of_them_give(samples, decoder):
    scene, truths = samples[0]
    view, prompts = View(scene.size.window, decoder.family), [[Box(*it.mask.window)] for it in truths[2:]]
    near, whole = (read_prompts(decoder, scene.embedding(view.crop), view, prompts, side) for side in (16, None))
    assert min(ours[0].cells.iou(theirs[0].cells) for ours, theirs in zip(near, whole, strict=True)) > 0.9


def test_everything_finds_the_objects_and_nothing_in_a_blank_image(samples, decoder, encoder):
    scene, truths = samples[0]
    found = tally(Everything(decoder, grid_side=16).propose(scene).objects, truths)
    assert found.matched.total() >= 10
    assert found.proposed.total() <= len(truths) + 3, "the squares"
    blank = Everything(decoder, grid_side=8).propose(LocalScene(Image.new("RGB", (64, 48)), encoder))
    assert (blank.objects, blank.confidence) == ([], 0)


def test_rough_strokes_become_their_objects_even_in_one_region(samples, decoder):
    scene, truths = samples[1]
    marks = lazy_marks(truths, CELLS_SIZE, np.random.default_rng(1))
    joined = [Truth(union_of([it.mask for it in marks.strokes if it.label == label]), label) for label in LABELS]
    guesses = all_objects(Marks(strokes=joined, gaps=marks.gaps), decoder, scene, [scene.size.window])
    assert tally([Proposal(it.mask, 1, it.label) for it in guesses], truths).f1 == 1


@pytest.mark.parametrize("redraws", [False, True])
def test_partial_and_lazy_labels_teach_all_objects_and_their_classes(samples, decoder, network, redraws):
    model = Learned(network, LABELS, Habits(tile_side=1024, min_area=30, redraws=redraws), decoder)
    for scene, truths in samples[::2]:
        objects = model.propose(scene).objects
        assert tally(objects, truths).f1 > 0.85
        assert sum(it.mask.area for it in objects) == union_of([it.mask for it in objects]).area


def test_redrawing_pauses_for_each_object(samples, decoder, network):
    (scene, truths), pauses = samples[0], []
    model = Learned(network, LABELS, Habits(tile_side=1024, min_area=30), decoder, lambda: pauses.append(1))
    assert len(model.redrawn(scene, [Proposal(it.mask, 1) for it in truths])) == len(truths) <= len(pauses)


def test_an_object_across_two_tiles_stays_one(samples, decoder, network, encoder):
    scene, truths = samples[2]
    wide = Image.new("RGB", size := Size(340, CELLS_SIZE.height), (126, 126, 126))
    wide.paste(scene.image, (74, 0))
    tiled = LocalScene(wide, encoder)
    objects = Learned(network, LABELS, Habits(tile_side=200, min_area=30), decoder).propose(tiled).objects
    moved = [Truth(type(it.mask)(it.mask.window.moved(74, 0), it.mask.bits), it.label) for it in truths]
    assert (len(tiled.embedded), tiled.size) == (2, size)
    assert tally(objects, moved).f1 > 0.85


def test_sam_needs_only_its_one_level_of_features():
    maps = ExpansivePath(labels=3)(feature_maps(Embedding(torch.randn(1, 4096, 256))))
    assert maps.segmentation.shape == (1, 4, 256, 256)


def test_a_region_without_a_label_teaches_no_class_and_no_background(samples, decoder):
    scene, truths = samples[0]
    sheet = sheet_of(scene, Marks([truths[0], Truth(truths[5].mask)]), decoder)
    assert sheet.view.to_mask(0.5 - sheet.known[0].numpy()).iou(truths[5].mask) > 0.9

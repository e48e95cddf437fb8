import copy
import zlib

import numpy as np
import pytest
import safetensors.torch

from clickmask.errors import InputError
from clickmask.evaluation.examples import Example
from clickmask.models.decoder import MaskDecoder
from clickmask.models.embedding import packed_to_bytes
from clickmask.models.prompt_encoder import PointKind
from clickmask.prompts import Box, Point
from clickmask.segmentation.scene import LocalScene
from clickmask.segmentation.segmenter import Segmenter
from clickmask.segmentation.simulation import Truth
from clickmask.store.versions import Version, Versions
from clickmask.training.gate import examine
from clickmask.training.lessons import prepare_lessons
from clickmask.training.loop import default_steps, train
from clickmask.training.options import RecipeName, TrainingOptions
from clickmask_backend.model import Model, ModelLoader
from clickmask_backend.served import ServedModels
from tests.support.deployment import settings_of
from tests.support.pictures import disc, fried_egg

pytestmark = pytest.mark.slow

IMAGE, MASKS = fried_egg(0)
MIDDLE = Point(*(sum(MASKS["Yolk"].window[axis::2]) / 2 for axis in (0, 1)))


@pytest.fixture(scope="module")
def scene(encoder):
    return LocalScene(IMAGE, encoder)


@pytest.fixture(scope="module")
def lessons_of(encoder, scene):
    def prepare(truths):
        stored = packed_to_bytes(scene.embedding(scene.size.window).packed())
        example = Example("egg", len(truths), lambda: (IMAGE, truths), lambda _: stored)
        return prepare_lessons([example], encoder, np.random.default_rng(0), lambda: None)

    return prepare


@pytest.fixture(scope="module")
def trained(checkpoint, hardware, lessons_of):
    lessons = lessons_of([Truth(mask, label, prompts=(MIDDLE,)) for label, mask in MASKS.items()])
    return lambda steps, **options: train(
        checkpoint, hardware, lessons, TrainingOptions(**options), steps, lambda: None
    )


def test_a_small_object_gets_more_steps_and_is_learned_in_its_window(checkpoint, hardware, decoder, scene, lessons_of):
    speck = disc(MIDDLE.x, MIDDLE.y, IMAGE.height / 14)
    small, large = ([it for it in lessons_of([Truth(mask)]) if not it.is_zoomed] for mask in (speck, MASKS["Egg"]))
    assert default_steps(small, 20) > 1.5 * default_steps(large, 20)
    learned = train(checkpoint, hardware, small, TrainingOptions(), 30, lambda: None)
    readings = (Segmenter(it).alternatives(scene, MIDDLE) for it in (decoder, learned))
    before, after = (max(map(speck.iou, masks)) for masks in readings)
    assert after > before + 0.1


def test_stored_weights_keep_their_names_and_shapes(decoder):
    layout = sorted((name, *tensor.shape) for name, tensor in safetensors.torch.load(decoder.to_bytes()).items())
    assert zlib.crc32(repr(layout).encode()) == 3533255795, "Stored versions would need a migration."


def test_the_same_seed_gives_the_same_weights(trained):
    assert trained(2, seed=1).to_bytes() == trained(2, seed=1).to_bytes() != trained(2, seed=2).to_bytes()


@pytest.mark.parametrize("recipe", RecipeName)
def test_each_recipe_trains_and_an_unknown_label_runs_unconditioned(trained, recipe, scene, decoder, monkeypatch):
    monkeypatch.setattr("clickmask.training.loop._BATCHES_IN_TURN", 1)  # Reaches later rounds at once.
    learned = trained(5, recipe=recipe)
    segmenter = Segmenter(decoder).tuned(learned.to_bytes(), learned.labels)
    none, unknown, known = (segmenter.labeled(it).segment(scene, [MIDDLE]).logits for it in (None, "Bacon", "Egg"))
    assert np.isfinite(known).all()
    assert (none == unknown).all()
    assert (none != known).any()


def test_a_model_whose_boxes_are_worse_leaves_them_to_the_base_model(decoder, encoder, scene):
    base, spoiled = Segmenter(decoder), copy.deepcopy(decoder)
    spoiled.prompt_encoder.point_embed.weight.data[PointKind.BOX_START :] *= -1
    stored, egg = packed_to_bytes(scene.embedding(scene.size.window).packed()), Truth(MASKS["Egg"])
    examples = [Example("egg", 1, lambda: (IMAGE, [egg]), lambda _: stored)]
    found = examine(examples, encoder, base, base, Segmenter(spoiled), lambda: None)
    assert (found.base_draws_boxes, found.box_gain) == (True, 0)

    box = [Box(*egg.mask.window)]
    alone, helped = (
        base.tuned(spoiled.to_bytes(), [], base_draws_boxes=it).segment(scene, box) for it in (False, True)
    )
    assert alone.mask.iou(egg.mask) < helped.mask.iou(egg.mask) == base.segment(scene, box).mask.iou(egg.mask)


def test_the_verdict_rests_on_more_objects_than_the_report_plays_to_the_end(decoder, encoder, scene):
    base, stored = Segmenter(decoder), packed_to_bytes(scene.embedding(scene.size.window).packed())
    truths = [Truth(MASKS["Egg"])] * 10 + [Truth(MASKS["Egg"], weight=0.5)] * 20
    examples = [Example("eggs", len(truths), lambda: (IMAGE, truths), lambda _: stored)]
    found = examine(examples, encoder, base, base, base, lambda: None)
    assert found.weights == [pytest.approx((10 + 14 * 0.5) / 24)]
    assert [[len(trial.ious) for trial in trials] for trials in found.trials.values()] == [[10] * 6] * 2


def test_the_gate_embeds_two_views_of_an_image_however_its_masks_stray(decoder, encoder, scene):
    base, stored, asked = Segmenter(decoder), packed_to_bytes(scene.embedding(scene.size.window).packed()), []
    # With the whole image's embedding for each crop, masks go anywhere.
    large, truths = IMAGE.resize((1800, 1200)), [Truth(disc(x, 600, 15)) for x in (880, 900, 920)]
    example = Example("specks", len(truths), lambda: (large, truths), lambda crop: asked.append(crop) or stored)
    examine([example], encoder, base, base, base, lambda: None)
    assert len(asked) == 2


def test_a_damaged_version_or_one_for_other_weights_is_never_served(checkpoint, decoder, hardware, tmp_path):
    settings, problems = settings_of(CLICKMASK_WEIGHTS_DIR=tmp_path), []
    loader = ModelLoader(settings)
    loader.model = model = Model(checkpoint.digest, checkpoint.fingerprint, hardware, Segmenter(decoder))
    served = ServedModels(settings, loader, lambda _, problem: problems.append(problem))
    facts = {"run": "1", "labels": [], "options": {}, "trained_on": [], "held_out": [], "figures": {}}
    for project, digest in (("1.1", "another"), ("2.1", checkpoint.digest), ("3.1", checkpoint.digest)):
        version = Version(base_model=checkpoint.name, base_digest=digest, **facts)
        Versions(tmp_path, project).add(version, decoder.to_bytes(), beaten=0)
    (tmp_path / "projects/2.1/versions/1.safetensors").write_bytes(b"")

    names = [served.segmenter(project, model)[0] for project in ("1.1", "2.1", "3.1")]
    assert names == ["sam2.1-hiera-tiny", "sam2.1-hiera-tiny", "sam2.1-hiera-tiny+v1"]
    assert ("other weights" in problems[0], "damaged" in problems[1]) == (True, True)
    twin = Version(base_model=checkpoint.name, base_digest=checkpoint.digest, base_draws_boxes=True, **facts)
    Versions(tmp_path, "4.1").add(twin, decoder.to_bytes(), beaten=0)
    assert served.segmenter("4.1", model)[1] is not served.segmenter("3.1", model)[1], "equal weights, other boxes"
    with pytest.raises(InputError, match="other weights"):
        Versions(tmp_path, "1.1").get(1).check_fits(checkpoint.digest)


def test_versions_with_equal_weights_keep_their_own_labels(checkpoint, decoder, hardware, tmp_path):
    settings = settings_of(CLICKMASK_WEIGHTS_DIR=tmp_path)
    model = Model(checkpoint.digest, checkpoint.fingerprint, hardware, Segmenter(decoder))
    served = ServedModels(settings, ModelLoader(settings), lambda _, problem: pytest.fail(problem))
    weights = MaskDecoder.load(checkpoint, hardware, ["Cat", "Dog"]).to_bytes()
    fields = {"run": "1", "options": {}, "trained_on": [], "held_out": [], "figures": {}}
    for project, labels in {"1.1": ("Cat", "Dog"), "2.1": ("Chat", "Chien"), "3.1": ("Dog", "Cat")}.items():
        version = Version(base_model=checkpoint.name, base_digest=checkpoint.digest, labels=labels, **fields)
        Versions(tmp_path, project).add(version, weights, beaten=0)
        assert served.segmenter(project, model)[1].predictor.decoder.labels == labels

"""A CUDA graph can hold no step that waits for a value or takes one from Python. A CPU shows those too."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from clickmask.evaluation.examples import Example
from clickmask.models.graphs import Replayed
from clickmask.prompts import Point
from clickmask.segmentation.predictor import Predictor
from clickmask.segmentation.scene import LocalScene
from clickmask.segmentation.simulation import Truth
from clickmask.segmentation.view import View
from clickmask.training.lessons import prepare_lessons
from clickmask.training.loop import train
from clickmask.training.options import RecipeName, TrainingOptions
from tests.support.pictures import disc, fried_egg

pytestmark = pytest.mark.slow

IMAGE, MASKS = fried_egg(0)
_UNFIT_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Watch(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen, self.unfit = set(), set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.seen.add(name := operation.overloadpacket.__name__)
        if name == "lift_fresh" or _UNFIT_TAGS & set(operation.tags):
            self.unfit.add(name)
        return operation(*args, **kwargs or {})


@pytest.fixture
def watch(monkeypatch):
    watch, call = Watch(), Replayed.__call__

    def watched(self, *inputs):
        with watch:
            return call(self, *inputs)

    monkeypatch.setattr(Replayed, "__call__", watched)
    return watch


def test_what_a_graph_cannot_hold_is_noticed(watch, hardware):
    Replayed(lambda it: [it.nonzero() * it.sum().item() + torch.tensor(1)], hardware.device)(torch.ones(2))
    assert watch.unfit == {"nonzero", "_local_scalar_dense", "lift_fresh"}


def test_embedding_and_decoding_fit_a_graph(watch, encoder, decoder):
    scene = LocalScene(IMAGE, encoder)
    view = View(scene.size.window, encoder.family)
    for previous in (None, np.zeros((256, 256), np.float32)):
        Predictor(decoder, exact=True).predict(scene.embedding(view.crop), view, [Point(50, 50)], previous)
    assert watch.seen
    assert not watch.unfit


@pytest.mark.parametrize(
    ("recipe", "is_small"), [(RecipeName.SAM, False), (RecipeName.RITM, True), (RecipeName.CLICKSAM, True)]
)
def test_a_round_of_training_fits_a_graph(watch, checkpoint, hardware, encoder, recipe, is_small, monkeypatch):
    monkeypatch.setattr("clickmask.training.loop._BATCHES_IN_TURN", 1)  # Reaches later rounds at once.
    monkeypatch.setattr("clickmask.training.lessons._MAX_CROPS", 0)
    mask = disc(*MASKS["Yolk"].window.centre, IMAGE.height / 14) if is_small else MASKS["Egg"]
    example = Example("egg", 1, lambda: (IMAGE, [Truth(mask, "Egg")]))
    lessons = prepare_lessons([example], encoder, np.random.default_rng(0), lambda: None)
    train(checkpoint, hardware, lessons, TrainingOptions(recipe=recipe), 6, lambda: None)
    assert {"gelu_backward", "argmax"} <= watch.seen
    assert ("median" in watch.seen) == is_small, "only a later round in a window takes one"
    assert not watch.unfit

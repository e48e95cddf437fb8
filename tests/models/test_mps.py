"""Both training loops under the restrictions of the MPS device, mocked on a CPU."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from clickmask.evaluation.examples import Example
from clickmask.models.embedding import Embedding, packed_to_bytes
from clickmask.prelabeling.marks import MarkedImage, Marks
from clickmask.prelabeling.run import Student
from clickmask.segmentation.simulation import Truth
from clickmask.training.lessons import prepare_lessons
from clickmask.training.loop import train
from clickmask.training.options import TrainingOptions
from tests.support.pictures import fried_egg

IMAGE, MASKS = fried_egg(0)
TRUTHS = [Truth(MASKS["Egg"], "Egg")]


class RejectFloat64(TorchDispatchMode):
    """Scalars are exempt, since they stay on the CPU."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor) and leaf.ndim]
        assert all(tensor.dtype != torch.float64 for tensor in tensors), operation
        return result


@pytest.fixture(autouse=True)
def _restrict_like_mps(monkeypatch):
    """MPS has no foreach kernels and no float64."""
    for module in ("torch.utils._foreach_utils", "torch.nn.utils.clip_grad"):
        monkeypatch.setattr(f"{module}._device_has_foreach_support", lambda _: False)
    with RejectFloat64():
        yield


@pytest.fixture(scope="module")
def cached_embedding():
    shapes = [(1, 4096, 256), (1, 4096, 256), (1, 4 * 4096, 128)]
    generator = torch.Generator().manual_seed(0)
    return packed_to_bytes(Embedding(*(torch.randn(shape, generator=generator) for shape in shapes)).packed())


def test_fine_tuning_runs(checkpoint, hardware, encoder, decoder, cached_embedding):
    example = Example("egg", 1, lambda: (IMAGE, TRUTHS), lambda _: cached_embedding)
    lessons = prepare_lessons([example], encoder, np.random.default_rng(0), lambda: None)
    trained = train(checkpoint, hardware, lessons, TrainingOptions(), 1, lambda: None)
    assert not trained.iou_token.weight.equal(decoder.iou_token.weight)


def test_prelabeler_training_runs(encoder, decoder, cached_embedding):
    image = MarkedImage("egg", lambda: (IMAGE, Marks(TRUTHS)), lambda _: cached_embedding)
    prelabeler = Student([image], encoder, decoder).learn(TrainingOptions(steps=1), lambda *_: None)
    assert all(parameter.isfinite().all() for parameter in prelabeler.network.parameters())

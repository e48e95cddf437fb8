"""Our encoders and the folded decoder against the reference implementations, with real weights."""

import copy
import itertools
from unittest.mock import patch

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from segment_anything import SamPredictor
from torchvision.transforms.functional import normalize, to_tensor
from transformers import Sam2Model

from clickmask.errors import SettingsError
from clickmask.geometry import Mask
from clickmask.models.checkpoint import open_checkpoint
from clickmask.models.decoder import MaskDecoder
from clickmask.models.embedding import Embedding, packed_to_bytes
from clickmask.models.encoders import ImageEncoder
from clickmask.models.family import Family
from clickmask.prompts import Box, Point
from clickmask.segmentation.predictor import Predictor
from clickmask.segmentation.view import View
from scripts.reference import reference_sam
from scripts.services import ROOT
from tests.support.pictures import SCENE, SIZE

pytestmark = pytest.mark.slow

WEIGHTS = ROOT / "model_weights"
PREVIOUS = np.random.default_rng(0).normal(0, 4, (256, 256)).astype(np.float32)
POINTS, BOX = [Point(80, 110), Point(230, 70, positive=False)], Box(30, 60, 130, 160)
CASES = [(POINTS[:1], None, None), (POINTS, None, PREVIOUS), ([], BOX, None), (POINTS, BOX, PREVIOUS)]


def hub_folder(name):
    return snapshot_download(name, cache_dir=WEIGHTS / "hub", allow_patterns=["config.json", "model.safetensors"])


def assert_equals_transformers(reference, features, decoder, embedding):
    view = View(SIZE.window, decoder.family)
    scale = torch.tensor(view.scale) * 4
    for points, box, previous in CASES:
        prompts = {"input_masks": None if previous is None else torch.from_numpy(previous)[None, None]}
        if points:
            prompts["input_points"] = torch.tensor([[[(it.x, it.y) for it in points]]]) * scale - 0.5
            prompts["input_labels"] = torch.tensor([[[int(it.positive) for it in points]]])
        if box:
            prompts["input_boxes"] = torch.tensor([[list(vars(box).values())]]) * scale.repeat(2) - 0.5
        outputs = [reference(image_embeddings=features, multimask_output=many, **prompts) for many in (False, True)]

        ours = Predictor(decoder, exact=True).predict(embedding, view, [*points, *filter(None, [box])], previous)
        np.testing.assert_allclose(
            list(map(ours.logits, range(4))), torch.cat([it.pred_masks[0, 0] for it in outputs]), atol=5e-3
        )
        np.testing.assert_allclose(ours.scores, torch.cat([it.iou_scores[0, 0] for it in outputs]), atol=1e-3)


@pytest.fixture(scope="module")
def sam2_embedding(encoder):
    return encoder.exact(*encoder.prepare(SCENE))


@torch.inference_mode()
def test_sam2_equals_transformers(decoder, sam2_embedding):
    reference = Sam2Model.from_pretrained(hub_folder("facebook/sam2.1-hiera-tiny")).eval()
    reference.mask_decoder.dynamic_multimask_via_stability = False
    pixels = normalize(to_tensor(SCENE.resize((1024, 1024), 2)), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    assert_equals_transformers(reference, reference.get_image_embeddings(pixels[None]), decoder, sam2_embedding)


def test_8_bit_storage_and_sketching_give_the_same_mask(hardware, decoder, sam2_embedding):
    view = View(SIZE.window, Family.SAM2)
    exact = Predictor(decoder, exact=True).predict(sam2_embedding, view, POINTS, PREVIOUS)
    embedding = Embedding.from_bytes(packed_to_bytes(sam2_embedding.packed()), hardware)
    fast = Predictor(decoder).predict(embedding, view, POINTS, PREVIOUS)
    assert view.to_mask(fast.logits(0)).iou(view.to_mask(exact.logits(0))) > 0.99


def assert_sketches_are_exact(decoder, embedding):
    view = View(SIZE.window, decoder.family)
    for points, box, previous in CASES:
        asked = embedding, view, [*points, *filter(None, [box])], previous
        fast, exact = (Predictor(decoder, exact=it).predict(*asked) for it in (False, True))
        np.testing.assert_allclose(fast.scores, exact.scores, atol=1e-4)
        np.testing.assert_allclose(fast.samples, exact.samples, atol=5e-3)
        assert all(view.to_mask(fast.logits(it)).iou(view.to_mask(exact.logits(it))) > 0.99 for it in range(4))


def test_kept_projections_change_nothing_and_serve_no_other_decoder(decoder, sam2_embedding):
    other = copy.deepcopy(decoder)
    other.transformer.first.cross_attn_token_to_image.k_proj.weight.data *= 0.5
    for keeper in (decoder, other):
        Predictor(keeper).prepare(sam2_embedding)
        with patch.object(MaskDecoder, "project", side_effect=AssertionError("A click made projections.")):
            for each in (decoder, other):
                assert_sketches_are_exact(each, sam2_embedding)


@torch.inference_mode()
def test_sam_from_the_hub_and_from_a_pth_file_equal_segment_anything(hardware, tmp_path):
    from_hub = open_checkpoint("facebook/sam-vit-base", WEIGHTS)
    # Meta's files are state dicts of segment-anything's own model.
    reference = SamPredictor(reference_sam(from_hub))
    torch.save(reference.model.state_dict(), tmp_path / "sam_vit_b.pth")
    from_file = open_checkpoint(str(tmp_path / "sam_vit_b.pth"), WEIGHTS)
    assert (from_file.name, from_file.family) == ("sam_vit_b", Family.SAM)

    ImageEncoder(from_file, hardware)
    encoder = ImageEncoder(from_hub, hardware)
    # Both run segment-anything's ViT, which is slow. With equal weights and inputs, one run does for both.
    vit, seen = encoder._network.vit, {}
    torch.testing.assert_close(vit.state_dict(), reference.model.image_encoder.state_dict(), rtol=0, atol=0)
    vit.register_forward_hook(lambda _, inputs, features: seen.update(ours=inputs[0], features=features))
    embedding = encoder.exact(*encoder.prepare(SCENE))
    reference.model.image_encoder.forward = lambda pixels: seen.update(theirs=pixels) or seen["features"]
    reference.set_image(np.asarray(SCENE))
    torch.testing.assert_close(seen["ours"], seen["theirs"], rtol=0, atol=1e-4)
    trunk = torch.randn(1, 768, 8, 8, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(vit.neck(trunk), reference.model.image_encoder.neck(trunk), rtol=0, atol=1e-4)
    assert vit.neck[1].half()(1000 * trunk[:, :256].half()).std() > 0.01  # Squares of these overflow.

    view = View(SIZE.window, Family.SAM)
    half_pixel = 0.5 / (4 * view.scale[0])
    for checkpoint, (points, box, previous) in itertools.product((from_hub, from_file), CASES):
        prompts = {"mask_input": None if previous is None else previous[None]}
        if points:
            prompts["point_coords"] = np.array([(it.x, it.y) for it in points]) - half_pixel
            prompts["point_labels"] = np.array([it.positive for it in points])
        if box:
            prompts["box"] = np.array(list(vars(box).values())) - half_pixel
        outputs = [reference.predict(multimask_output=many, **prompts) for many in (False, True)]
        masks, scores, logits = map(np.concatenate, zip(*outputs, strict=True))

        predictor = Predictor(MaskDecoder.load(checkpoint, hardware), exact=True)
        ours = predictor.predict(embedding, view, [*points, *filter(None, [box])], previous)
        np.testing.assert_allclose(list(map(ours.logits, range(4))), logits, atol=5e-3)
        np.testing.assert_allclose(ours.scores, scores, atol=1e-3)
        assert view.to_mask(ours.logits(0)).iou(Mask.from_bits(masks[0])) > 0.98
    assert_sketches_are_exact(MaskDecoder.load(from_file, hardware), embedding)


class RunsCode:
    def __reduce__(self):
        return open, ("it-ran", "w")


@pytest.mark.parametrize(
    "content", [{"model": {}}, {"image_encoder.pos_embed": torch.zeros(1, 64, 64, 768)}, [RunsCode()]]
)
def test_a_file_with_other_contents_is_refused(content, hardware, tmp_path):
    torch.save(content, tmp_path / "other.pth")
    with pytest.raises(SettingsError, match="CLICKMASK_MODEL takes"):
        ImageEncoder(open_checkpoint(str(tmp_path / "other.pth"), WEIGHTS), hardware)
    assert not (tmp_path / "it-ran").exists()

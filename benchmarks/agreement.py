"""What the speed costs."""

from statistics import fmean

import numpy as np
import torch
from PIL import Image
from skimage import data

from benchmarks.bench import Bench
from clickmask.geometry import NO_MASK, Mask, Window
from clickmask.models.checkpoint import open_checkpoint
from clickmask.models.decoder import MaskDecoder
from clickmask.models.device import Hardware, find_hardware
from clickmask.models.encoders import ImageEncoder
from clickmask.prompts import Box, Point, Prompt
from clickmask.segmentation.choice import choose_first
from clickmask.segmentation.predictor import Candidates, Predictor
from clickmask.segmentation.view import View
from scripts.services import ROOT

_PROMPTS_PER_PHOTO = 20


def agreement(bench: Bench) -> None:
    """Masks as they are served, beside those of the same networks in plain float32, on random prompts."""
    checkpoint, hardware = open_checkpoint(bench.model, ROOT / "model_weights"), find_hardware()
    plain = Hardware(hardware.device, torch.float32)
    torch.backends.cudnn.allow_tf32 = False
    encoders = [ImageEncoder(checkpoint, it) for it in (plain, hardware)]
    predictors = [Predictor(MaskDecoder.load(checkpoint, it), exact=it is plain) for it in (plain, hardware)]
    rng, ious = np.random.default_rng(0), []
    for photo in (data.astronaut, data.coffee, data.chelsea, data.rocket, data.immunohistochemistry):
        image = Image.fromarray(photo())
        view = View(Window(0, 0, *image.size), checkpoint.family)
        exact = encoders[0].exact(*(part.to(plain.device) for part in encoders[0].prepare(image)))
        served = encoders[1].embed(image)
        for index in range(_PROMPTS_PER_PHOTO):
            corners = np.sort(rng.uniform(0, image.size, (2, 2)), axis=0)
            prompt = Box(*corners.ravel()) if index % 4 == 0 else Point(*corners[index % 2])
            reference, ours = (
                it.predict(seen, view, [prompt]) for it, seen in zip(predictors, (exact, served), strict=True)
            )
            ious.append(_chosen(ours, view, prompt).iou(_chosen(reference, view, prompt)))
    print(f"Mean IoU with float32 over {len(ious)} prompts: {fmean(ious):.4f} (lowest {min(ious):.3f})", flush=True)


def _chosen(candidates: Candidates, view: View, prompt: Prompt) -> Mask:
    best = choose_first(candidates, view, prompt)
    return NO_MASK if best is None else view.to_mask(candidates.logits(best))

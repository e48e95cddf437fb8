"""Pre-labels: their quality on a data set, and segmenting everything beside segment-anything's generator."""

from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from PIL import Image
from scipy.stats import spearmanr
from segment_anything import SamAutomaticMaskGenerator
from skimage import data

from benchmarks.bench import PROJECT_KEY, Bench, show, timed
from benchmarks.training import serve_as_project
from clickmask.evaluation.folder import read_folder
from clickmask.models.checkpoint import open_checkpoint
from clickmask.models.decoder import MaskDecoder
from clickmask.models.device import find_hardware
from clickmask.models.embedding import Embedding, group_by_token
from clickmask.models.encoders import ImageEncoder
from clickmask.prelabeling.everything import GRID_SIDE, Everything
from clickmask.prelabeling.proposals import Prelabeler
from clickmask.prelabeling.run import Student
from clickmask.prelabeling.scoring import Tally, tally
from clickmask.segmentation.scene import LocalScene
from clickmask.store.versions import Versions
from clickmask.training.options import Kind
from clickmask_worker.prelabelers import load_prelabeler
from scripts.reference import reference_sam
from scripts.services import ROOT


def everything(_: Bench) -> None:
    """SAM ViT-B and one grid without crops for both, from pixels to masks."""
    checkpoint, hardware = open_checkpoint("facebook/sam-vit-base", ROOT / "model_weights"), find_hardware()
    encoder, ours = ImageEncoder(checkpoint, hardware), Everything(MaskDecoder.load(checkpoint, hardware), crops=False)
    theirs = SamAutomaticMaskGenerator(reference_sam(checkpoint).to(hardware.device), points_per_side=GRID_SIDE)
    image, found = Image.fromarray(data.astronaut()), []
    our_time = timed(lambda: found.append(ours.propose(LocalScene(image, encoder)).objects))
    their_time = timed(lambda: found.append(theirs.generate(np.array(image))))
    show(f"Everything: {len(found[0])} objects, beside {len(found[1])} masks", our_time / 1000, their_time / 1000, "s")


def prelabels(bench: Bench, folder: Path, images: int, exact: int | None, raw: bool) -> None:
    """`clickmask prelabel --train` on images of train/ with a cold cache; then what it serves, on test/."""
    checkpoint, hardware = open_checkpoint(bench.model, ROOT / "model_weights"), find_hardware()
    encoder, decoder = ImageEncoder(checkpoint, hardware), MaskDecoder.load(checkpoint, hardware)
    versions = Versions(Path(bench.deployment.settings["CLICKMASK_WEIGHTS_DIR"]), PROJECT_KEY, Kind.PRELABELS)
    if images:
        marked = serve_as_project(bench, folder / "train", images, exact)
        elapsed = timed(lambda: print(bench.train({"kind": Kind.PRELABELS})["message"]))
        show(f"Training pre-labels on {len(marked)} images of {folder.name}", elapsed / 1000, unit="s")
    version = versions.in_service(checkpoint.digest)
    _score("Served", load_prelabeler(versions, version, decoder), encoder, folder / "test")
    if raw and version:
        pixels = _RawPixels(checkpoint, hardware)
        student = Student([marked[task] for task in version.trained_on], pixels, decoder)
        _score("On raw pixels", student.learn(version.options, lambda *_: None), pixels, folder / "test")


def _score(name: str, prelabeler: Prelabeler, encoder: ImageEncoder, folder: Path) -> None:
    tallies, confidences, seconds = [], [], []
    for image, truths in (example.load() for example in read_folder(folder)):
        scene, found = LocalScene(image, encoder), []
        seconds.append(timed(lambda scene=scene, found=found: found.append(prelabeler.propose(scene))) / 1000)
        tallies.append(tally(found[0].objects, truths, truths[0].ignored))
        confidences.append(found[0].confidence)
    total, f1s = sum(tallies, Tally()), [it.f1 for it in tallies]
    print(f"{name}: F1 {fmean(f1s):.3f} by image, {total.f1:.3f} of all objects. {fmean(seconds):.1f} s an image.")
    print(f"  Rank correlation of score and F1: {spearmanr(confidences, f1s).statistic:.2f}")
    print(f"  IoU: {', '.join(f'{label} {iou:.3f}' for label, iou in sorted(total.ious.items()))}", flush=True)


class _RawPixels(ImageEncoder):
    """In place of each level of features, the pixels that it covers."""

    def embed(self, image: Image.Image, crop: object = None) -> Embedding:
        pixels = self.prepare(image, crop).pixels.to(self.hardware.device).permute(2, 0, 1)[None] / 64 - 2
        levels = []
        for side, patch, channels in ((64, 8, 256), (128, 4, 64), (256, 2, 32)):
            patches = torch.pixel_unshuffle(torch.nn.functional.avg_pool2d(pixels, 2), patch)
            padded = torch.nn.functional.pad(patches.permute(0, 2, 3, 1), (0, channels - patches.shape[1]))
            levels.append(group_by_token(padded).view(1, side * side // (1 if side == 64 else 4), -1))
        return Embedding(*levels)

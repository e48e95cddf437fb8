"""Clicks on objects that touch others, with and without those accepted: `python -m benchmarks.neighbors DIRECTORY`."""

import random
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

import typer

from clickmask.cli.local import load_networks
from clickmask.evaluation.folder import read_folder
from clickmask.evaluation.trials import run_trial
from clickmask.geometry import Mask
from clickmask.prompts import Prompt
from clickmask.segmentation.scene import LocalScene, Scene
from clickmask.segmentation.segmenter import Segmenter

_MAX_COVERED_SHARE = 0.05


def segment_and_record(
    segmenter: Segmenter,
    neighbors: Sequence[Mask],
    covered_shares: list[float],
    scene: Scene,
    prompts: Sequence[Prompt],
) -> Mask:
    mask = segmenter.segment(scene, prompts).mask
    covered_shares.append(max(mask.overlap(neighbor) / neighbor.area for neighbor in neighbors))
    return mask


def main(directory: Path, objects_per_image: int = 5, min_area: int = 60) -> None:
    encoder, decoder = load_networks()
    base, rng = Segmenter(decoder), random.Random(0)
    results = {name: ([], []) for name in ("Neighbors not accepted", "Neighbors accepted")}
    for example in read_folder(directory):
        image, truths = example.load()
        scene = LocalScene(image, encoder)
        others = {
            truth: [it.mask for it in truths if it is not truth] for truth in truths if truth.mask.area >= min_area
        }
        touching = [truth for truth, masks in others.items() if any(map(truth.mask.dilate(1).overlap, masks))]
        for truth in rng.sample(touching, min(objects_per_image, len(touching))):
            segmenters = base, base.excluding(others[truth])
            for segmenter, (trials, covered_shares) in zip(segmenters, results.values(), strict=True):
                policy = partial(segment_and_record, segmenter, others[truth], covered_shares)
                trials.append(run_trial(policy, scene, truth, content_at=0.85))
    for name, (trials, covered_shares) in results.items():
        print(
            f"{name}: {len(trials)} objects, NoC@85 {fmean(trial.clicks_to(0.85) for trial in trials):.2f}, "
            f"first IoU {fmean(trial.ious[0] for trial in trials):.3f}, "
            f"{sum(share > _MAX_COVERED_SHARE for share in covered_shares)} of {len(covered_shares)} masks cover "
            f"over {_MAX_COVERED_SHARE:.0%} of a neighbor, at most {max(covered_shares):.0%}"
        )


if __name__ == "__main__":
    typer.run(main)

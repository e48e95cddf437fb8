"""Training on a data set that is served as if it were a project."""

import json
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench, show, timed
from benchmarks.lazy import lazy_marks
from clickmask.evaluation.folder import read_folder
from clickmask.geometry import Size
from clickmask.prelabeling.marks import MarkedImage, Marks
from clickmask.training.options import TrainingOptions
from tests.support.pictures import encoded
from tests.support.requests import brush


def serve_as_project(bench: Bench, folder: Path, images: int, exact: int | None = None) -> dict[int, MarkedImage]:
    """A seeded choice of images, by task. Those after the first `exact` get lazy labels."""
    examples, marked = read_folder(folder), {}
    for count, index in enumerate(np.random.default_rng(0).permutation(len(examples))[:images]):
        image, truths = examples[index].load()
        size = Size(*image.size)
        marks = Marks(truths) if exact is None or count < exact else lazy_marks(truths, size, bench.rng)
        drawn = [(it.mask, it.label, "mask") for it in marks.objects] + [(marks.gaps, "", "between")]
        drawn += [(it.mask, it.label, "rough") for it in marks.strokes]
        result = [brush(str(at), mask, label, size, from_name=by) for at, (mask, label, by) in enumerate(drawn)]
        bench.listed.append(task := bench.serve(encoded(image), size, truths[0].mask, result))
        marked[task.id] = MarkedImage(examples[index].name, lambda image=image, marks=marks: (image, marks))
    return marked


def training(bench: Bench, folder: Path, images: int, options: TrainingOptions, min_area: int) -> None:
    """Fine-tuning on images of train/ with a cold cache, then `clickmask eval` on test/ with what is served."""
    marked, runs = serve_as_project(bench, folder / "train", images), []
    elapsed = timed(lambda: runs.append(bench.train(options.model_dump())))
    show(f"Fine-tuning on {len(marked)} images of {folder.name}", elapsed / 1000, unit="s")
    print(runs[0]["message"], flush=True)
    flags = ["--json", f"--min-area={min_area}", "--report", bench.deployment.log.with_suffix(".html")]
    done = bench.deployment.run("eval", folder / "test", *flags, *["--served-in=1"] * (runs[0]["state"] == "promoted"))
    found = json.loads(done.stdout)["clickmask"]
    print(f"On test/: NoC@85 {found['noc_85']:.2f}, IoU from a box {found['box_iou']:.3f}", flush=True)

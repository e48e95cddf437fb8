"""One labeler's clicks."""

import time
from statistics import median

import numpy as np
import torch
from label_studio_sdk.converter.brush import mask2rle
from segment_anything import SamPredictor

from benchmarks.bench import FULL_HD, TWELVE_MP, Bench, p95, show, timed
from clickmask.geometry import Size
from clickmask.models.device import find_hardware
from scripts.reference import reference_sam
from tests.support.pictures import disc
from tests.support.requests import IMAGE, PROMPTS, box, brush, control, view

_REPEATS = 15


def click(bench: Bench) -> None:
    """A new click on an embedded image over HTTP, beside SamPredictor.predict and mask2rle in this process."""
    device = find_hardware().device
    predictor = SamPredictor(reference_sam(None).to(device))
    for size in (FULL_HD, TWELVE_MP):
        task = bench.task(size)
        # Weights and features do not change the time, but a noisy mask would slow mask2rle, so it gets ours.
        pixels = bench.click(task, [task.point(bench.rng)])[1].within(size.window)
        predictor.features, predictor.is_image_set = torch.randn(1, 256, 64, 64, device=device), True
        predictor.original_size = size[::-1]
        predictor.input_size = predictor.transform.get_preprocess_shape(*size[::-1], 1024)

        def baseline(pixels: np.ndarray = pixels) -> None:
            predictor.predict(bench.rng.uniform(0, 1000, (1, 2)), np.array([1]), multimask_output=False)
            mask2rle(pixels.astype(np.uint8) * 255)

        ours, theirs = [], []
        for _ in range(4):  # In turns, so that both meet the same noise.
            ours += [bench.click(task, [task.point(bench.rng)])[0] for _ in range(_REPEATS)][2:]
            theirs += [timed(baseline) for _ in range(_REPEATS)][2:]
        show(f"New click at {size}", median(ours), median(theirs))


def features(bench: Bench) -> None:
    """Other kinds of request, on a small image and a large one."""
    for size in (Size(640, 480), TWELVE_MP):
        task = bench.task(size)
        rng, window = bench.rng, task.truth.window
        bench.click(task, [task.point(rng)])
        boxes = [box(*(window + rng.uniform(-5, 5, 4)).tolist(), size=size) for _ in range(_REPEATS)]
        show(f"Box at {size}", median(bench.click(task, [it])[0] for it in boxes))

        points = [task.point(rng) for _ in range(9)]
        bench.click(task, points)
        show(f"Tenth click at {size}", median(bench.click(task, [*points, task.correction(rng)])[0] for _ in boxes))

        for tag in ("Polygon", "Bitmask"):
            config = view(IMAGE, control(f"{tag}Labels", "mask"), PROMPTS)
            requests = [bench.request(task, [task.point(rng)], config) for _ in boxes]
            show(f"{tag} at {size}", median(bench.post(request)[0] for request in requests))

        radius = size.height // 12
        candidates = rng.integers(radius, np.array(size) - radius - 1, (1000, 2))
        # A click inside one of them would reopen it. Some still overlap the object.
        spots = candidates[np.hypot(*(candidates - window.centre).T) > 0.3 * window.width + radius][:100]
        masks = [brush(str(index), disc(*at, radius), size=size, origin="prediction") for index, at in enumerate(spots)]
        requests = [bench.request(task, [task.point(rng)], drafts=[{"result": masks}]) for _ in boxes]
        what = f"Click with 100 masks in the draft ({len(requests[0]) / 1e6:.1f} MB) at {size}"
        show(what, median(bench.post(request)[0] for request in requests))

        trims = [task.correction(rng) for _ in boxes]
        accepted = brush("accepted", task.truth, size=size, origin="prediction")
        requests = [bench.request(task, [trim], drafts=[{"result": [accepted, trim]}]) for trim in trims]
        show(f"Trim with a current draft at {size}", median(bench.post(request)[0] for request in requests))


def zoom(bench: Bench) -> None:
    """How long a click waits for its crop."""
    task = bench.task(Size(3840, 2160), radius=10)
    bench.post(bench.request(task, [box(100, 100, 3000, 2000, size=task.size)]))  # Has the whole image embedded.
    show("First click on a 20 px object in 4K, waiting for its crop", bench.click(task, [task.point(bench.rng)])[0])
    for pause in (0, 3):
        task = bench.task(radius=80)
        bench.click(task, [first := task.point(bench.rng)])
        time.sleep(pause)
        second = bench.click(task, [first, task.point(bench.rng)])[0]
        show(f"Second click on a 160 px object in 1080p, {pause} s later", second)


def stream(bench: Bench) -> None:
    """A labeler takes 5 s for each task, and clicks 1 s after it opens."""
    bench.listed = tasks = [bench.task() for _ in range(16)]
    first_clicks = []
    for task in tasks:
        start = time.monotonic()
        bench.post(bench.request(task, None))
        time.sleep(1)
        first_clicks.append(bench.click(task, [task.point(bench.rng)])[0])
        time.sleep(max(0, start + 5 - time.monotonic()))
    bench.listed, warm = [], []
    for task in tasks[-8:]:
        time.sleep(1)
        warm.append(bench.click(task, [task.point(bench.rng)])[0])
    show("Label stream: first click on the first task", first_clicks[0])
    show("Label stream: first click on later tasks, p95", p95(first_clicks[1:]))
    show("Label stream: warm click at the same pace, median", median(warm))

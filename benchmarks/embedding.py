"""From a JPEG to an embedding, beside the reference model of transformers."""

import io
import time
from collections.abc import Callable
from statistics import median

import torch
from PIL import Image
from torchvision.transforms.functional import normalize, pil_to_tensor
from transformers import Sam2Config, Sam2Model

from benchmarks.bench import Bench, show, timed
from clickmask.models.checkpoint import open_checkpoint
from clickmask.models.device import find_hardware
from scripts.services import ROOT


def _reference(model: str) -> Callable[[bytes], None]:
    """In float32 on a CPU and under autocast on a GPU, with Pillow. It stores nothing."""
    hardware, config = find_hardware(), open_checkpoint(model, ROOT / "model_weights").config
    reference = Sam2Model(Sam2Config(vision_config=config["vision_config"])).eval().to(hardware.device)

    @torch.inference_mode()
    def embed(jpeg: bytes) -> None:
        image = Image.open(io.BytesIO(jpeg)).convert("RGB").resize((1024, 1024), Image.Resampling.BILINEAR)
        pixels = normalize(pil_to_tensor(image).to(hardware.device) / 255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        with torch.autocast("cuda", torch.bfloat16, enabled=hardware.is_cuda):
            reference.get_image_embeddings(pixels[None])[-1].sum().item()

    return embed


def embedding(bench: Bench) -> None:
    """Through HTTP, Redis and one worker: a single image, then `clickmask embed`."""
    reference, task = _reference(bench.model), bench.task()
    count = 320 if find_hardware().is_cuda else 4
    bench.click(task, [task.point(bench.rng)])
    theirs = median([timed(lambda: reference(task.jpeg)) for _ in range(1 + min(count, 40))][1:])

    def one_image() -> None:
        before = bench.redis.hlen("clickmask:embeddings:sizes")
        bench.post(bench.request(bench.copy(task), None))
        while bench.redis.hlen("clickmask:embeddings:sizes") == before:
            time.sleep(0.005)

    show("Task opened to embedding cached, 1080p", median(timed(one_image) for _ in range(4)), theirs)

    def all_images() -> None:
        progress = bench.deployment.http.post("/projects/1/embed", json={}).json()
        while progress["done"] < count:
            assert not progress["failed"] + progress["no_room"], progress
            time.sleep(0.05)
            progress = bench.deployment.http.get(f"/projects/1/embed/{progress['campaign']}").json()

    bench.listed = [bench.copy(task) for _ in range(count)]
    each = timed(all_images) / count
    bench.listed = []
    show(f"Bulk embedding, for each of {count} images ({1000 / each:.1f} a second)", each, theirs)

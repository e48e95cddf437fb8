"""The annotated images that a run learns from and is judged on."""

import heapq
from collections.abc import Callable, Iterable
from pathlib import Path

from clickmask.errors import InputError
from clickmask.images.fetch import ImageFetcher
from clickmask.labelstudio.annotations import AnnotatedImage, annotated_images
from clickmask.labelstudio.client import LabelStudio
from clickmask.labelstudio.downloads import Download, download_all
from clickmask.labelstudio.messages import project_number
from clickmask.settings import Settings
from clickmask.store.runs import Run
from clickmask.training.holdout import MAX_HELD_OUT, Ledger, SeenImage
from clickmask.training.options import Kind
from clickmask.training.outcome import OnProgress, counter

_MAX_NEW_IMAGES = 128


def read_images(
    settings: Settings,
    run: Run,
    ledger: Ledger,
    folder: Path,
    on_skip: Callable[[int, str], None],
    on_progress: OnProgress,
) -> tuple[list[Download], list[Download]]:
    """Those to train on and those held out, downloaded into `folder`. `ledger` learns of the new ones."""
    on_progress("Reading annotations", 0)
    label_studio = LabelStudio(settings)
    project = label_studio.project_info(project_number(run.project))
    if project.key != run.project:
        raise InputError(f"Project {project.id} of LABEL_STUDIO_URL is not the one that asked for training.")
    found = annotated_images(label_studio, project, on_skip, with_lazy=run.options.kind is Kind.PRELABELS)
    chosen, images = choose_images(found, ledger), []
    on_image = counter(on_progress, "Downloading", len(chosen))
    for image in download_all(chosen, ImageFetcher(settings), folder, on_skip):
        images.append(image)
        on_image()

    seen = [
        SeenImage(digest=it.record.digest, source_key=it.annotated.source.key, thumbnail=it.thumbnail) for it in images
    ]
    # Beside many lazy labels, the few exact masks are all there is to learn outlines from.
    exact = {it.record.digest for it in images if it.areas}
    split = ledger.split(seen, precious=exact if 3 * len(exact) < len(images) else set())
    for index in split.duplicates:
        on_skip(images[index].task, "It is nearly the same as a held-out image.")
    return [images[index] for index in split.training], [images[index] for index in split.held_out]


def choose_images(images: Iterable[AnnotatedImage], ledger: Ledger) -> list[AnnotatedImage]:
    """The best evidence, newest first, from those that are held out and from the rest. Holds no more than that."""
    held_out = {image.source_key for image in ledger.images.values() if image.is_held_out}
    heaps: dict[bool, list[tuple[float, str, int, AnnotatedImage]]] = {True: [], False: []}
    for order, image in enumerate(images):
        heap = heaps[is_held_out := image.source.key in held_out]
        heapq.heappush(heap, (image.weight, image.updated_at, order, image))
        # Half of a full holdout is left to new images, so that it keeps up with the project.
        if len(heap) > (MAX_HELD_OUT // 2 if is_held_out else _MAX_NEW_IMAGES):
            heapq.heappop(heap)
    return sorted((image for heap in heaps.values() for *_, image in heap), key=lambda it: it.source.task)

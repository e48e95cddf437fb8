"""`clickmask eval`."""

import heapq
import json
import tempfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clickmask.cli.local import load_networks, writing
from clickmask.cli.output import AsJson, print_table, progress_bar
from clickmask.errors import InputError
from clickmask.settings import load_settings, model_name

if TYPE_CHECKING:
    from PIL import Image

    from clickmask.evaluation.examples import Example
    from clickmask.segmentation.simulation import Truth
    from clickmask.store.versions import Version


def evaluate(
    source: Annotated[str, typer.Argument(metavar="FOLDER|PROJECT", help="With images/ and masks/, or a number.")],
    served_in: Annotated[int | None, typer.Option(metavar="PROJECT", help="Add its fine-tuned version.")] = None,
    max_objects: Annotated[int, typer.Option(min=1, help="A fixed random choice, spread over the images.")] = 100,
    min_area: Annotated[int, typer.Option(min=1, help="Leave out objects with fewer pixels.")] = 60,
    sloppy: Annotated[bool, typer.Option("--sloppy", help="Click near the error's middle, not at it.")] = False,
    report: Annotated[Path, typer.Option(dir_okay=False, help="The page to write.")] = Path("clickmask-eval.html"),
    as_json: AsJson = False,
) -> None:
    """Count the clicks that a simulated labeler needs, beside the usual way of prompting SAM."""
    from clickmask.evaluation.folder import read_folder

    with tempfile.TemporaryDirectory() as scratch, progress_bar() as bar:
        served = _served_version(served_in) if served_in else None
        if source.isdecimal():
            seen = served[0].trained_on if served and served_in == int(source) else []
            examples = _read_project(int(source), Path(scratch), seen, max_objects, min_area)
        else:
            examples = read_folder(Path(source), max_objects, min_area)
        with writing(report):
            report.touch()  # Find out now, not after the run.
        task = bar.add_task("Clicking", total=sum(example.count for example in examples))
        encoder, base = load_networks()
        from clickmask.evaluation.comparison import compare, create_methods
        from clickmask.segmentation.segmenter import Segmenter
        from clickmask.store.versions import version_name

        name, tuned = model_name(load_settings().model), None
        if served:
            version, weights = served
            version.check_fits(encoder.digest)
            segmenter = Segmenter(base).tuned(weights, version.labels, version.base_draws_boxes)
            tuned = version_name(name, version), segmenter
        comparison = compare(examples, encoder, create_methods(name, base, tuned), sloppy, partial(bar.advance, task))
    with writing(report):
        report.write_text(comparison.page(f"Clicks on {'project ' * source.isdecimal()}{source}"), "utf-8")

    if as_json:
        print(json.dumps(comparison.to_json()))
        return
    for table in comparison.create_tables():
        print_table(*table)
    print(f"{comparison.describe()}\nReport: {report}")


def _served_version(project: int) -> tuple[Version, bytes]:
    from clickmask.cli.backend import Backend
    from clickmask.store.versions import Version

    backend, path = Backend(load_settings()), f"/projects/{project}/models"
    if not (number := backend.call("GET", path)["number_in_service"]):
        raise InputError(f"Project {project} is served by the base model. Leave --served-in out.")
    return Version.model_validate(backend.call("GET", f"{path}/{number}")), backend.download(f"{path}/{number}/weights")


def _read_project(number: int, scratch: Path, left_out: list[int], max_objects: int, min_area: int) -> list[Example]:
    from clickmask.evaluation.examples import Example, choose_objects
    from clickmask.images.fetch import ImageFetcher
    from clickmask.labelstudio.annotations import annotated_images
    from clickmask.labelstudio.client import LabelStudio
    from clickmask.labelstudio.downloads import Download, download_all

    def skip(task: int, cause: str) -> None:
        typer.echo(f"Skipped task {task}: {cause}", err=True)

    settings = load_settings()
    label_studio = LabelStudio(settings)
    images = annotated_images(label_studio, label_studio.project_info(number), skip)
    unseen = (image for image in images if image.source.task not in left_out)
    sample = heapq.nsmallest(max_objects, unseen, key=lambda image: image.source.key)  # A hash, so as if at random.
    downloads = list(download_all(sample, ImageFetcher(settings), scratch, skip))
    chosen = choose_objects(
        {index: dict(enumerate(it.areas)) for index, it in enumerate(downloads)}, max_objects, min_area
    )

    def example(download: Download, numbers: list[int]) -> Example:
        def load() -> tuple[Image.Image, list[Truth]]:
            image, truths = download.load()
            return image, [truths[number] for number in numbers]

        return Example(f"Task {download.task}", len(numbers), load)

    return [example(downloads[index], numbers) for index, numbers in chosen.items()]

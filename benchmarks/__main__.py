"""`make benchmark`."""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from redis import Redis

from benchmarks import agreement, clicks, embedding, load, prelabels, training
from benchmarks.bench import Bench, own_weights_dir, show, timed
from clickmask.models.checkpoint import open_checkpoint
from clickmask.models.device import find_hardware
from clickmask.processes import start_private_redis
from clickmask.training.options import DEFAULT_RECIPE, RecipeName, TrainingOptions
from scripts.services import ROOT
from tests.support.deployment import deployed, run_command
from tests.support.site import running_site

ALL = (
    agreement.agreement,
    clicks.click,
    embedding.embedding,
    clicks.stream,
    load.crowd,
    load.contention,
    load.waiters,
    clicks.zoom,
    clicks.features,
    load.sharing,
    load.memory,
    prelabels.everything,
)
SECTIONS = {section.__name__: section for section in ALL}

DataSet = Annotated[Path | None, typer.Option(resolve_path=True, help="A data set with train/ and test/.")]


def main(
    sections: Annotated[list[str] | None, typer.Argument(help=f"Of {', '.join(SECTIONS)}.")] = None,
    model: str = "facebook/sam2.1-hiera-tiny",
    train: DataSet = None,
    prelabel: DataSet = None,
    images: Annotated[int, typer.Option(help="How many of train/ to use.")] = 30,
    recipe: Annotated[RecipeName, typer.Option(help="For --train.")] = DEFAULT_RECIPE,
    seed: Annotated[int, typer.Option(help="For --train: of the run. The images stay the same.")] = 0,
    min_area: Annotated[int, typer.Option(help="For --train: of the objects that are clicked.")] = 60,
    exact: Annotated[int | None, typer.Option(help="For --prelabel: the others get lazy labels.")] = None,
    raw: Annotated[bool, typer.Option("--raw", help="For --prelabel: also train on raw pixels.")] = False,
) -> None:
    if unknown := set(sections or ()) - SECTIONS.keys():
        raise typer.BadParameter(f"There is no section {unknown.pop()}.")
    print(f"{model} on {find_hardware()}")
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        redis, url = start_private_redis(folder)
        running.callback(redis.stop)
        site = running.enter_context(running_site())
        settings = {"LABEL_STUDIO_URL": site.url, "LABEL_STUDIO_API_KEY": "token", "REDIS_URL": url}
        settings["CLICKMASK_DEVICE"] = str(find_hardware().device)
        open_checkpoint(model, ROOT / "model_weights")  # Downloading is not timed, and nothing is stored there.
        settings |= own_weights_dir(folder)
        start = time.perf_counter()
        deployment = running.enter_context(deployed(folder, settings | {"CLICKMASK_MODEL": model}))
        bench = Bench(deployment, site, Redis.from_url(url), model)
        task = bench.task()
        bench.click(task, [task.point(bench.rng)])
        show("`clickmask up` to the first mask", time.perf_counter() - start, unit="s")
        show("`clickmask --help`", timed(lambda: run_command("--help")))
        if train:
            training.training(bench, train, images, TrainingOptions(recipe=recipe, seed=seed), min_area)
        elif prelabel:
            prelabels.prelabels(bench, prelabel, images, exact, raw)
        for name in sections or (() if train or prelabel else SECTIONS):
            SECTIONS[name](bench)


typer.run(main)

"""How Label Studio's editor copes with 100 pre-labels of each kind: `make benchmark-editor`."""

import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.bench import FULL_HD, own_weights_dir, show, timed
from clickmask.geometry import Size
from clickmask.labelstudio.client import LabelStudio
from clickmask.labelstudio.config import parse_config
from clickmask.labelstudio.predictions import show_predictions
from clickmask.labelstudio.results import Canvas, write_mask
from scripts import services
from tests.support.deployment import Deployment, deployed, settings_of
from tests.support.editor import Editor, chromium
from tests.support.pictures import BLUE, RED, disc, encoded, paint
from tests.support.studio import PASSWORD, TOKEN, Studio, connect

_ACROSS = 10
_SIZES = (Size(640, 480), FULL_HD)


def measure(studio: Studio, deployment: Deployment, editor: Editor, output: str, size: Size) -> None:
    """Opens a pre-labeled task, clicks on an object that the pre-labels missed, and submits."""
    project, what = connect(deployment, "--output", output), f"{_ACROSS**2} × {output} at {size}"
    across, down = (side // (_ACROSS + 1) for side in size)
    masks = [disc((1 + at % _ACROSS) * across, (1 + at // _ACROSS) * down, down // 3) for at in range(_ACROSS**2)]
    missed = disc(across * 5.5, down * 5.5, down // 3)
    task = studio.upload(project, encoded(paint(size, (missed, BLUE), *((mask, RED) for mask in masks))))["id"]
    target = parse_config(studio.call("GET", f"/api/projects/{project}/")["label_config"]).target("image", ["Object"])
    result = [entry for mask in masks for entry in write_mask(mask, 1, {}, target, Canvas("image", None, size))]
    title = show_predictions(LabelStudio(settings_of(**deployment.settings)), project)
    studio.call("POST", "/api/predictions/", json={"task": task, "result": result, "model_version": title})

    editor.open_project(project)

    def open_task() -> None:
        editor.open(project, task)
        editor.wait_for_regions(len(masks))
        editor.pick("key-point", "Object")

    show(f"{what}: opening", timed(open_task) / 1000, unit="s")
    x, y = missed.window.centre
    # The first click also waits for the encoder.
    clicks = [timed(partial(editor.click, x + step * down / 8, y, "Control")) for step in (0, -1, 1, 0.5)][1:]
    show(f"{what}: a click", median(clicks) / 1000, unit="s")
    show(f"{what}: submitting", timed(editor.submit) / 1000, unit="s")


def main() -> None:
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        url = running.enter_context(services.label_studio(folder, services.free_port(), PASSWORD, TOKEN))
        settings = {"LABEL_STUDIO_URL": url, "LABEL_STUDIO_API_KEY": TOKEN} | own_weights_dir(folder)
        deployment, browser = running.enter_context(deployed(folder, settings)), running.enter_context(chromium())
        for size in _SIZES:
            for output in ("polygon", "bitmask", "brush"):
                editor = Editor(browser, url)
                editor.page.set_default_timeout(120_000)
                measure(Studio(url), deployment, editor, output, size)
                editor.page.context.close()


if __name__ == "__main__":
    main()

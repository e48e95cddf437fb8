"""From annotations in a real Label Studio to a better model, and to none where nothing can be learned."""

import json
import time

import psutil
import pytest

from clickmask.training.holdout import MIN_IMAGES
from scripts import services
from tests.support.pictures import EGG_SIZE, encoded, fried_egg
from tests.support.requests import brush, mask_of, point, with_labels_tag
from tests.support.studio import connect

pytestmark = [pytest.mark.slow, pytest.mark.trains]

IMAGES = 16


def annotate(studio, task, masks, **fields):
    result = [it for label, mask in masks.items() for it in with_labels_tag(brush(label, mask, label, EGG_SIZE))]
    studio.call("POST", f"/api/tasks/{task}/annotations/", json={"result": result, **fields})


def egg_project(studio, deployment, count, masks_from=lambda seed: seed):
    project = connect(deployment, "--label=Egg", "--label=Yolk")
    tasks = [studio.upload(project, encoded(fried_egg(seed)[0]))["id"] for seed in range(count)]
    if count >= MIN_IMAGES:  # As labelers' clicks would have it. Then the tests share these embeddings.
        deployment.run("embed", project)
    for seed, task in enumerate(tasks):
        annotate(studio, task, fried_egg(masks_from(seed))[1])
    return project


def runs_of(deployment, project):
    return deployment.http.get(f"/projects/{project}/models").json()["runs"]


def finished_run(deployment, project):
    def is_over():
        time.sleep(1)
        return any(run["state"] not in ("queued", "running") for run in runs_of(deployment, project))

    services.wait_until(is_over, deployment.child)
    return runs_of(deployment, project)[0]


def clicker(studio, project):
    """Clicks the middle of an egg that is in no annotation. Gives the version, and the IoU under each label."""
    image, masks = fried_egg(99)
    task, (backend,) = studio.upload(project, encoded(image))["id"], studio.call("GET", f"/api/ml/?project={project}")
    x, y = (sum(masks["Yolk"].window[axis::2]) // 2 for axis in (0, 1))

    def click():
        ious = []
        for label, truth in masks.items():
            context = {"result": with_labels_tag(point(x, y, label=label, size=EGG_SIZE))}
            path = f"/api/ml/{backend['id']}/interactive-annotating"
            region = studio.call("POST", path, json={"task": task, "context": context})["data"]["result"][0]
            ious.append(mask_of(region).iou(truth))
        return region["meta"]["model_version"], ious

    return click


def test_start_training_makes_the_next_click_better(studio, deployment, editor, tmp_path):
    project = egg_project(studio, deployment, IMAGES)
    studio.call("POST", f"/api/projects/{project}/import", json=[{"image": "/data/upload/1/<b>gone.png"}])
    annotate(studio, studio.tasks(project)[-1]["id"], fried_egg(0)[1])
    click, click_elsewhere = clicker(studio, project), clicker(studio, egg_project(studio, deployment, 0))
    version, before = click()
    assert (version, min(before) < 0.5) == ("sam2.1-hiera-tiny", True)

    editor.start_training(project)
    services.wait_until(lambda: [it["stage"] for it in runs_of(deployment, project)] == ["Training"], deployment.child)
    assert click() == (version, before), "clicks keep flowing"
    run = finished_run(deployment, project)
    assert run["state"] == "promoted", run["message"]

    version, after = click()
    assert (version, min(after) > 0.85) == ("sam2.1-hiera-tiny+v1", True), after
    assert studio.call("GET", f"/api/ml/?project={project}")[0]["model_version"] == version
    assert click_elsewhere()[0] == "sam2.1-hiera-tiny"

    shown = json.loads(deployment.run("models", "show", project, 1, "--json").stdout)
    assert (len(shown["trained_on"]), len(shown["held_out"]), shown["labels"]) == (8, 8, ["Egg", "Yolk"])
    deployment.run("models", "report", project, "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(text in page for text in ("now in service", "Yolk", "<polyline", "<img", "&lt;b&gt;gone.png"))

    options = ["--served-in", project, "--max-objects=2", "--json", "--report", tmp_path / "eval.html"]
    assert json.loads(deployment.run("eval", project, *options).stdout)["clickmask"]["noc_85"] <= 1.5

    assert "in service" in deployment.run("models", "delete", project, 1).stderr
    assert deployment.run("models", "rollback", project).stdout == "In service: sam2.1-hiera-tiny\n"
    assert click()[1] == before
    assert "+v1 (pinned)" in deployment.run("models", "pin", project, 1).stdout
    assert "promoted" in deployment.run("models", "list", project).stdout
    assert click()[1] == after


def test_shuffled_masks_are_never_promoted(studio, deployment, tmp_path):
    project = egg_project(studio, deployment, 12, masks_from=lambda seed: (seed + 5) % 12)
    done = deployment.run("train", project, "--steps=25", "--json", "--report", tmp_path / "report.html")
    assert json.loads(done.stdout)["state"] == "rejected"
    assert "Not promoted" in (tmp_path / "report.html").read_text()
    assert deployment.http.get(f"/projects/{project}/models").json()["versions"] == []


def test_too_few_annotations_are_counted_and_skips_are_not(studio, deployment):
    project = egg_project(studio, deployment, 5)
    annotate(studio, studio.upload(project, encoded(fried_egg(5)[0]))["id"], fried_egg(5)[1], was_cancelled=True)
    done = deployment.run("train", project)
    assert done.returncode == 1
    assert "There are 5, so annotate 7 more" in done.stdout


def test_training_on_submit_waits_for_enough_and_runs_once_at_a_time(studio, deployment):
    project = egg_project(studio, deployment, 0)
    studio.call("PATCH", f"/api/projects/{project}/", json={"start_training_on_annotation_update": True})
    for seed in range(15):
        assert seed > 10 or runs_of(deployment, project) == []
        image, masks = fried_egg(seed)
        annotate(studio, studio.upload(project, encoded(image))["id"], masks)
    services.wait_until(lambda: [it["state"] for it in runs_of(deployment, project)] == ["running"], deployment.child)

    processes = psutil.Process(deployment.child.process.pid).children(recursive=True)
    (training,) = (process for process in processes if "clickmask_worker.train" in process.cmdline())
    assert deployment.run("train", project, "--cancel").stdout == "Cancelled.\n"
    assert [run["state"] for run in runs_of(deployment, project)] == ["cancelled"]
    assert not training.is_running()

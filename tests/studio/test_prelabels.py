"""Pre-labels in a real Label Studio and its editor."""

import json

import numpy as np
import pytest

from benchmarks.lazy import lazy_marks
from clickmask.geometry import union_of
from clickmask.labelstudio.client import LabelStudio
from clickmask.labelstudio.regions import read_regions
from clickmask.prelabeling.proposals import Proposal
from clickmask.prelabeling.scoring import tally
from clickmask.segmentation.simulation import Truth
from scripts import services
from tests.support.deployment import settings_of
from tests.support.pictures import (
    BLUE,
    BODY,
    CELLS_SIZE,
    DISC,
    RED,
    SCENE,
    SIZE,
    YELLOW,
    cells,
    disc,
    encoded,
    paint,
)
from tests.support.requests import brush, with_labels_tag
from tests.support.studio import connect

pytestmark = pytest.mark.slow


def prelabel(deployment, project, *options):
    done = deployment.run("prelabel", project, "--json", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def predictions_of(studio, task):
    return studio.call("GET", "/api/predictions/", params={"task": task})


def proposals_in(result, size=SIZE):
    regions = (region for region in read_regions(result) if region.has_pixels)
    return [Proposal(region.mask(size), 1, next(iter(region.labels), None)) for region in regions]


def truths_of(seed):
    return [Truth(mask, label) for label, masks in cells(seed)[1].items() for mask in masks]


def test_a_labeler_finds_pre_labels_corrects_one_and_the_next_task_is_made_ready(studio, deployment, editor):
    project = connect(deployment, "--label=Cat")
    # Without its webhook, only the click can tell that the labeler is on the way to the next task.
    (hook,) = studio.call("GET", "/api/webhooks/", params={"project": project})
    studio.call("PATCH", f"/api/webhooks/{hook['id']}/", json={"is_active": False})
    annotated = studio.upload(project, encoded(SCENE))["id"]
    annotation = {"result": with_labels_tag(brush("by-hand", DISC))}
    before = studio.call("POST", f"/api/tasks/{annotated}/annotations/", json=annotation)
    task = studio.upload(project, encoded(paint(SIZE, (DISC, RED), (spot := disc(90, 120, 14), YELLOW), (BODY, BLUE))))[
        "id"
    ]

    assert [prelabel(deployment, project)["written"] for _ in range(2)] == [1, 0]
    (prediction,) = predictions_of(studio, task)
    assert 0.5 < prediction["score"] <= 1
    assert tally(proposals_in(prediction["result"]), [Truth(DISC, "Cat"), Truth(BODY, "Cat")]).f1 == 1
    assert predictions_of(studio, annotated) == []
    assert studio.call("GET", f"/api/annotations/{before['id']}/")["updated_at"] == before["updated_at"]

    following = studio.upload(project, encoded(SCENE))["id"]
    editor.open(project, task=None)
    editor.pick("key-point", "Cat")
    editor.click(90, 120, "Control", "Alt")
    editor.accept()
    services.wait_until(lambda: f"Pre-labeled task {following}" in deployment.log.read_text(), deployment.child, 90)
    with editor.page.expect_response("**/actions?id=next_task*") as next_task:
        submitted = editor.submit()
    assert {entry["id"] for entry in submitted} == {entry["id"] for entry in prediction["result"]}
    assert sorted(round(max(it.mask.iou(DISC), it.mask.iou(BODY))) for it in proposals_in(submitted)) == [1, 1]
    assert union_of([it.mask for it in proposals_in(submitted)]).overlap(spot) < 0.3 * spot.area

    assert all(it.mask(SIZE).area == it.main.meta["area"] for it in read_regions(submitted)), "the editor keeps both"

    shown = next_task.value.json()
    assert (shown["id"], len(shown["predictions"])) == (following, 1)
    editor.page.wait_for_function(f"Htx.task.id == {following} && Htx.annotationStore.selected.regions.length >= 2")
    assert prelabel(deployment, project)["written"] == 0

    prelabel(deployment, project, "--off")
    assert studio.call("GET", f"/api/ml/?project={project}")[0]["model_version"] == "sam2.1-hiera-tiny"


def test_unlabeled_polygons_reach_the_editor_and_the_least_sure_task_comes_first(studio, deployment, editor):
    project = connect(deployment, "--label=Cat", "--label=Dog", "--output=polygon")
    studio.call("PATCH", f"/api/projects/{project}/", json={"sampling": "Uncertainty sampling"})
    sure, blank = (studio.upload(project, encoded(image))["id"] for image in (SCENE, paint(SIZE)))
    assert "no label 'Sky'" in deployment.run("prelabel", project, "--mode=panoptic", "--stuff=Sky").stderr
    prelabel(deployment, project)
    assert any(it.mask.iou(DISC) > 0.9 for it in proposals_in(predictions_of(studio, sure)[0]["result"]))
    assert studio.call("GET", f"/api/projects/{project}/next")["id"] == blank
    client = LabelStudio(settings_of(**deployment.settings))
    assert [task["id"] for task in client.least_sure_tasks(project, 4)] == [blank, sure]
    assert prelabel(deployment, project)["written"] == 0, "not even the empty one"

    imported = studio.upload(project, encoded(SCENE))["id"]
    editor.open_project(project)
    editor.open(project, sure)
    editor.wait_for_regions(len(proposed := proposals_in(predictions_of(studio, sure)[0]["result"])))
    assert "has no label" in editor.submit_expecting_warning()
    for _ in proposed[1:]:
        editor.press("Backspace")
        editor.submit_expecting_warning()
    editor.pick_label("Dog")
    (region,) = read_regions(editor.submit())
    assert (region.labels, region.main.origin, region.is_models_outline(SIZE)) == (("Dog",), "prediction-changed", True)
    assert region.mask(SIZE).iou(proposed[-1].mask) > 0.99
    services.wait_until(lambda: predictions_of(studio, imported), deployment.child, 90)


@pytest.mark.trains
def test_lazy_labels_train_a_model_that_replaces_the_predictions(studio, deployment, editor, tmp_path):
    project, rng = connect(deployment, "--label=Red", "--label=Blue", "--lazy-labels"), np.random.default_rng(0)
    by_hand = studio.upload(project, encoded(cells(0)[0]))["id"]
    editor.open(project, by_hand)
    editor.pick_label("Red", control=1)
    editor.drag((30, 30), (40, 34))
    assert [(region.lazy, region.labels) for region in read_regions(editor.submit())] == [("rough", ("Red",))]
    studio.call("DELETE", f"/api/tasks/{by_hand}/")

    for seed in range(12):
        if seed:
            marks = lazy_marks(truths_of(seed), CELLS_SIZE, rng)
            drawn = [*((it.mask, it.label, "rough") for it in marks.strokes), (marks.gaps, "Between", "between")]
            result = [
                brush(str(at), mask, label, CELLS_SIZE, from_name=by) for at, (mask, label, by) in enumerate(drawn)
            ]
        else:
            drawn = enumerate(truths_of(seed))
            result = [
                entry for at, it in drawn for entry in with_labels_tag(brush(str(at), it.mask, it.label, CELLS_SIZE))
            ]
        task = studio.upload(project, encoded(cells(seed)[0]))["id"]
        studio.call("POST", f"/api/tasks/{task}/annotations/", json={"result": result})
    task = studio.upload(project, encoded(cells(99)[0]))["id"]

    found = prelabel(deployment, project, "--train", "--report", tmp_path / "report.html")
    assert found["run"]["state"] == "promoted", found["run"]["message"]
    assert all(text in (tmp_path / "report.html").read_text() for text in ("F1 at IoU 0.5", "Blue", "<img"))
    (prediction,) = predictions_of(studio, task)
    assert prediction["result"][0]["meta"]["model_version"] == "sam2.1-hiera-tiny+prelabels-v1"
    assert tally(proposals_in(prediction["result"], CELLS_SIZE), truths_of(99)).f1 > 0.85
    assert "F1" in deployment.run("models", "list", project, "--prelabels").stdout

    prelabel(deployment, project, "--mode=semantic")
    (prediction,) = predictions_of(studio, task)
    assert sorted(it.label for it in proposals_in(prediction["result"], CELLS_SIZE)) == ["Blue", "Red"]

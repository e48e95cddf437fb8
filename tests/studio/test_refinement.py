"""Each way of refining a mask, and each way of losing one, in the real editor."""

import pytest

from clickmask.labelstudio.regions import read_regions
from scripts import services
from tests.support.pictures import BODY, DISC, FIGURE, HEAD, SCENE, SIZE, encoded
from tests.support.requests import brush, mask_of, with_labels_tag
from tests.support.studio import connect

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def project(deployment):
    return connect(deployment, "--label=Cat", "--label=Dog")


@pytest.fixture
def task(studio, project):
    return studio.upload(project, encoded(SCENE))["id"]


def masks_in(result):
    return [region.mask(SIZE) for region in read_regions(result) if region.has_pixels]


def test_a_point_restored_by_a_reload_is_ignored_and_not_submitted(editor, project, task):
    editor.open(project, task)
    editor.pick("key-point", "Cat")
    with editor.wait_for_draft():
        editor.click(80, 110)
    editor.reload()

    editor.pick("rectangle", "Cat")
    assert mask_of(editor.drag_box(185, 45, 275, 195)[0]).iou(FIGURE) > 0.9
    editor.press("k")
    editor.click(230, 75, "Control", "Alt")
    editor.accept()

    submitted = editor.submit()
    assert [entry["type"] for entry in submitted] == ["brush", "labels"]
    assert masks_in(submitted)[0].iou(BODY) > 0.9


def test_trimming_a_pre_label_keeps_a_fresh_hand_edit(editor, studio, project, task):
    version = studio.call("GET", f"/api/projects/{project}/")["model_version"]
    result = with_labels_tag(brush("pre-label", FIGURE))
    studio.call("POST", "/api/predictions/", json={"task": task, "result": result, "model_version": version})
    editor.open_project(project)
    editor.open(project, task, auto_accept=True)
    editor.press("v")
    editor.select_region(230, 150)
    editor.press("b")
    editor.drag((200, 180), (150, 200))

    editor.press("k")
    editor.click(230, 75, "Control", "Alt")

    submitted = editor.submit()
    (mask,) = masks_in(submitted)
    assert submitted[0]["id"] == "pre-label"
    assert mask.contains(155, 198)
    assert submitted[0]["origin"] == "prediction-changed"
    assert mask.overlap(BODY) > 0.95 * BODY.area
    assert mask.overlap(HEAD) < 0.1 * HEAD.area


def test_one_click_completes_a_stroke(editor, project, task):
    editor.open(project, task)
    editor.pick_label("Cat")
    editor.press("b")
    with editor.wait_for_draft():
        editor.drag((225, 65), (235, 120), (225, 175))

    editor.press("k")
    editor.click(230, 147, "Control")
    editor.accept()

    (mask,) = masks_in(editor.submit())
    assert mask.iou(FIGURE) > 0.9


def test_points_that_the_tick_on_the_canvas_leaves_do_not_spoil_the_next_object(editor, project, task):
    editor.open(project, task)
    editor.pick("key-point", "Cat")
    first = mask_of(editor.click(80, 110)[0])
    editor.accept_on_canvas(first)
    assert "leftover point" in editor.get_submit_hint()
    editor.click(230, 160)
    editor.accept()

    kept, second = masks_in(editor.submit())
    assert kept.iou(first) > 0.99
    assert second.iou(BODY) > 0.9


def test_a_mask_cannot_be_submitted_without_a_label(editor, project, task):
    editor.open(project, task)
    editor.pick("key-point", "Cat")
    editor.click(80, 110)
    editor.press("Control+z")  # Undo also deselects the label.
    editor.reject()
    editor.click(80, 110)
    editor.accept()

    assert "without a label" in editor.get_submit_hint()
    assert "no label" in editor.submit_expecting_warning()
    editor.press("2")
    (region,) = read_regions(editor.submit())
    assert (region.labels, region.mask(SIZE).iou(DISC) > 0.9) == (("Dog",), True)


def test_a_suggestion_disables_submit_and_a_submit_by_hotkey_is_reported(editor, deployment, project, task):
    editor.open(project, task)
    editor.pick("key-point", "Cat")
    editor.click(80, 110)
    assert "Accept or reject" in editor.get_submit_hint()

    editor.submit("Control+Enter")
    services.wait_until(lambda: deployment.list_failures(task), deployment.child, 30)
    assert "whose mask was not accepted" in deployment.list_failures(task)[0]
    assert 'annotation_defects_total{defect="unaccepted_prompt"} 1.0' in deployment.metrics()

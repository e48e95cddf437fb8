"""A labeler works through a project's label stream, and picks the point tool once."""

import pytest

from clickmask.geometry import islands_of
from clickmask.labelstudio.regions import read_regions
from tests.support.editor import Editor
from tests.support.pictures import BODY, CORE, DISC, FIGURE, HEAD, NESTED_SCENE, SCENE, SHELL, SIZE, block, encoded
from tests.support.studio import connect

pytestmark = pytest.mark.slow

STROKE = block(150, 172, 200, 178)


def submit_and_compare(editor, *expected):
    """Check that the submit holds the `expected` (label, mask) pairs as on screen, and nothing else."""
    labels_on_screen = editor.list_region_labels()
    result = editor.submit()
    regions = read_regions(result)
    assert [entry["type"] for entry in result] == ["brush", "labels"] * len(expected)
    assert [", ".join(region.labels) for region in regions] == labels_on_screen == [label for label, _ in expected]
    masks = [region.mask(SIZE) for region in regions]
    for index, (mask, (_, expected_mask)) in enumerate(zip(masks, expected, strict=True)):
        assert mask.iou(expected_mask) > 0.88
        assert len(islands_of(mask)) == 1
        assert not any(mask.overlap(other) for other in masks[:index])
    return masks


def label_object(editor, x, y):
    entries = editor.click(x, y)
    editor.accept()
    return entries[0]["id"]


@pytest.mark.parametrize("auto_accept", [False, True], ids=["accepting by hand", "auto-accept"])
def test_six_tasks_with_a_reload(studio, deployment, browser, auto_accept):
    project = connect(deployment, "--label=Cat", "--label=Dog")
    tasks = [studio.upload(project, encoded(image))["id"] for image in (SCENE, NESTED_SCENE, *[SCENE] * 4)]
    editor = Editor(browser, studio.url)
    editor.open(project, None, auto_accept)

    editor.pick("key-point", "Cat")
    label_object(editor, 80, 110)
    submit_and_compare(editor, ("Cat", DISC))

    editor.wait_for_task(tasks[1])  # Touching objects, clicked before a draft is saved.
    editor.press("1")
    label_object(editor, 160, 120)
    label_object(editor, 160, 62)
    submit_and_compare(editor, ("Cat", CORE), ("Cat", SHELL))

    editor.wait_for_task(tasks[2])  # Extending an accepted mask.
    editor.reload()
    editor.press("2")
    region_id = label_object(editor, 230, 150)
    editor.click(225, 155, "Control")
    assert label_object(editor, 230, 75) == region_id
    submit_and_compare(editor, ("Dog", FIGURE))

    editor.wait_for_task(tasks[3])  # Trimming a mask with brush strokes.
    editor.press("1")
    label_object(editor, 230, 150)
    editor.select_region(230, 150)
    editor.press("b")
    editor.drag((200, 175), (150, 175))
    editor.drag((230, 115), (230, 60))
    editor.press("k")
    editor.click(230, 75, "Control", "Alt")
    editor.accept()
    (trimmed,) = submit_and_compare(editor, ("Cat", BODY | STROKE))
    assert (trimmed.overlap(STROKE), trimmed.contains(230, 75)) == (STROKE.area, False)

    editor.wait_for_task(tasks[4])  # Relabeling.
    editor.press("1")
    label_object(editor, 80, 110)
    editor.select_region(80, 110)
    editor.press("2", "u", "1")
    label_object(editor, 230, 75)
    submit_and_compare(editor, ("Dog", DISC), ("Cat", HEAD))

    editor.wait_for_task(tasks[5])  # Clicks that outrun their responses.
    editor.press("1")
    editor.click_in_succession((80, 110), (230, 150))
    editor.accept()
    submit_and_compare(editor, ("Cat", DISC), ("Cat", BODY))

    assert [cause for task in tasks for cause in deployment.list_failures(task)] == []
    editor.page.context.close()

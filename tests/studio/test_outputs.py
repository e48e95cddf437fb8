"""Each kind of output, and Label Studio's own templates, from the editor to an export."""

import io
import json
import zipfile

import numpy as np
import pytest

from clickmask.labelstudio.polygons import polygon_to_mask
from clickmask.labelstudio.regions import read_regions
from scripts import services
from tests.support.pictures import BLUE, BODY, DISC, SCENE, SIZE, encoded, paint, ring
from tests.support.requests import IMAGE, brush, control, view
from tests.support.studio import connect

pytestmark = pytest.mark.slow


def label_one_object(editor, studio, deployment, output, content, box):
    project = connect(deployment, "--label=Cat", "--label=Dog", "--output", output)
    editor.open(project, studio.upload(project, content)["id"])
    editor.pick("rectangle", "Cat")
    editor.drag_box(*box)
    editor.accept()
    return project


def open_export(studio, project, kind):
    return zipfile.ZipFile(io.BytesIO(studio.export(project, kind).content))


def exported_file(studio, project, kind, suffix):
    archive = open_export(studio, project, kind)
    return archive.read(next(name for name in archive.namelist() if name.endswith(suffix)))


def list_export_formats(studio, project):
    return {
        it["name"] for it in studio.call("GET", f"/api/projects/{project}/export/formats") if not it.get("disabled")
    }


def wait_for_single_labels(studio, deployment, task):
    """Return the stored result once the backend has removed the prompts' labels from it."""

    def fetch_result():
        return studio.call("GET", f"/api/tasks/{task}/annotations/")[0]["result"]

    services.wait_until(lambda: all(entry["type"] != "labels" for entry in fetch_result()), deployment.child, 30)
    return fetch_result()


def test_a_relabeled_polygon_with_a_hole_has_one_label_in_every_export(editor, studio, deployment):
    truth = ring(160, 120, 90, 40)
    project = label_one_object(
        editor, studio, deployment, "polygon", encoded(paint(SIZE, (truth, BLUE))), (66, 26, 254, 214)
    )
    assert editor.list_region_labels() == ["Cat"]
    editor.select_region(160, 55)
    editor.pick_label("Dog")
    assert editor.list_region_labels() == ["Dog"]
    editor.submit()

    (entry,) = wait_for_single_labels(studio, deployment, studio.tasks(project)[0]["id"])
    assert entry["value"]["polygonlabels"] == ["Dog"]
    coco = json.loads(exported_file(studio, project, "COCO", "result.json"))
    (annotation,) = coco["annotations"]
    assert [category["name"] for category in coco["categories"]] == ["Cat", "Dog"]
    assert annotation["category_id"] == 1
    assert polygon_to_mask(np.reshape(annotation["segmentation"], (-1, 2)), SIZE).iou(truth) > 0.9
    category, *corners = map(float, exported_file(studio, project, "YOLO", "image.txt").split())
    assert category == 1
    assert polygon_to_mask(np.reshape(corners, (-1, 2)) * SIZE, SIZE).iou(truth) > 0.9


def test_a_loose_box_is_exported_tight(editor, studio, deployment):
    project = label_one_object(editor, studio, deployment, "rectangle", encoded(SCENE), (22, 50, 140, 170))
    editor.submit()

    (annotation,) = json.loads(exported_file(studio, project, "COCO", "result.json"))["annotations"]
    assert annotation["bbox"] == pytest.approx([35, 65, 90, 90], abs=2)
    yolo = list(map(float, exported_file(studio, project, "YOLO", "image.txt").split()))
    assert yolo == pytest.approx([0, 80 / 320, 110 / 240, 90 / 320, 90 / 240], abs=0.01)


def test_a_bitmask_is_shown_and_submitted(editor, studio, deployment):
    label_one_object(editor, studio, deployment, "bitmask", encoded(SCENE), (28, 58, 132, 162))
    (region,) = read_regions(editor.submit())
    assert (region.main.type, region.mask(SIZE).iou(DISC) > 0.9) == ("bitmask", True)


def test_the_brush_template_gets_prompt_tools_and_keeps_its_annotations_and_exports(editor, studio, deployment):
    project = studio.create_project(view(IMAGE, control("BrushLabels", "mask")))
    annotated, task = (studio.upload(project, encoded(SCENE))["id"] for _ in range(2))
    studio.call("POST", f"/api/tasks/{annotated}/annotations/", json={"result": [brush("old", BODY)]})
    formats = list_export_formats(studio, project)
    assert '+  <KeyPoint name="point" toName="image"' in deployment.run("connect", project).stdout
    assert list_export_formats(studio, project) >= formats

    editor.open(project, task)
    editor.pick("key-point", "Dog")
    editor.click(80, 110)
    editor.accept()
    editor.submit()

    (entry,) = wait_for_single_labels(studio, deployment, task)
    assert entry["value"]["brushlabels"] == ["Dog"]
    assert sorted(name.split("-")[-2] for name in open_export(studio, project, "BRUSH_TO_PNG").namelist()) == [
        "Cat",
        "Dog",
    ]
    coco = json.loads(exported_file(studio, project, "BRUSH_TO_COCO", ".json"))
    assert len(coco["annotations"]) == 2


def test_a_repeater_with_labels_from_the_task_is_clickable(editor, studio, deployment):
    repeated = (
        '<Image name="sheet_{{idx}}" value="$sheets[{{idx}}].url"/>'
        '<BrushLabels name="mask_{{idx}}" toName="sheet_{{idx}}" value="$options"><Label value="Other"/></BrushLabels>'
    )
    project = studio.create_project(view(f'<Repeater on="$sheets" indexFlag="{{{{idx}}}}">{repeated}</Repeater>'))
    url = studio.upload(studio.create_project(), encoded(SCENE))["data"]["$undefined$"]
    studio.call(
        "POST", f"/api/projects/{project}/import", json=[{"sheets": [{"url": url}], "options": [{"value": "Tea"}]}]
    )
    connect(deployment, project)

    editor.open(project, studio.tasks(project)[0]["id"])
    editor.pick("key-point", "Tea")
    editor.click(80, 110)
    editor.accept()

    (region,) = read_regions(editor.submit())
    assert (region.main.from_name, region.labels, region.mask(SIZE).iou(DISC) > 0.9) == ("mask_0", ("Tea",), True)

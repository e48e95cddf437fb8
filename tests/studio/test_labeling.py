"""A labeler's clicks in a real browser, through a real Label Studio, to its exports."""

import io
import zipfile

import numpy as np
import pytest
from PIL import Image

from clickmask.geometry import Mask, Size
from tests.support.pictures import BODY, DISC, FIGURE, RED, SCENE, disc, encoded, paint
from tests.support.requests import CONFIG, mask_of
from tests.support.studio import connect

pytestmark = pytest.mark.slow


def exported_masks(studio, project):
    """By label, from Label Studio's PNG export."""
    archive = zipfile.ZipFile(io.BytesIO(studio.export(project, "BRUSH_TO_PNG").content))
    return [
        (name.split("-")[-2], Mask.from_bits(np.asarray(Image.open(archive.open(name))) > 127))
        for name in sorted(archive.namelist())
    ]


def test_the_sam_examples_config_from_click_alt_click_and_box_to_export(studio, deployment, editor):
    project = connect(deployment, studio.create_project(CONFIG))
    editor.open(project, studio.upload(project, encoded(SCENE))["id"])
    editor.keep_label_selected()

    editor.pick_from_toolbar("key-point", "Cat", control=1)
    editor.click(230, 160)
    assert mask_of(editor.click(210, 70)[0]).iou(FIGURE) > 0.9
    editor.reject()
    editor.click(230, 150)
    editor.click(240, 80, "Alt")
    editor.accept()

    editor.pick_from_toolbar("rectangle", "Dog", control=2)
    editor.drag_box(28, 58, 132, 162)
    editor.accept()
    submitted = editor.submit()

    exported = exported_masks(studio, project)
    assert [label for label, _ in exported] == ["Cat", "Dog"]
    for (_, mask), truth in zip(exported, (BODY, DISC), strict=True):
        assert mask.iou(truth) >= 0.9
    assert all("rle" in entry["value"] for entry in submitted), "no prompt is left behind"
    assert submitted[0]["origin"] == "prediction"
    assert submitted[0]["meta"]["model_version"] == "sam2.1-hiera-tiny"
    assert [prompt["is_positive"] for prompt in submitted[0]["meta"]["prompts"]] == [True, False]
    assert studio.call("GET", f"/api/projects/{project}/")["total_predictions_number"] == 0


def test_the_mask_matches_a_photo_that_exif_turns(studio, deployment, editor):
    truth = disc(60, 230, 40)
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = paint(Size(240, 320), (truth, RED)).transpose(Image.Transpose.ROTATE_90)
    project = connect(deployment, "--label=Cat")
    editor.open(project, studio.upload(project, encoded(stored, "JPEG", exif=exif), "photo.jpg")["id"])

    editor.pick("key-point", "Cat")
    editor.click(60, 230)
    editor.accept()
    editor.submit()

    exported = Image.open(io.BytesIO(studio.export(project, "BRUSH_TO_PNG").content))
    assert Mask.from_bits(np.asarray(exported) > 127).iou(truth) >= 0.9

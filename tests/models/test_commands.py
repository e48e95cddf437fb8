"""`clickmask segment` and `clickmask eval`."""

import json

import numpy as np
import pytest
from PIL import Image

from clickmask.geometry import Mask
from tests.support.deployment import run_command
from tests.support.pictures import BODY, DISC, FIGURE, SCENE, SIZE


@pytest.fixture
def picture(tmp_path):
    SCENE.save(tmp_path / "scene.png")
    return tmp_path / "scene.png"


@pytest.mark.slow
def test_segment_writes_the_mask_an_overlay_and_all_three_readings(picture, tmp_path):
    found = json.loads(run_command("segment", picture, "--point", "230,160", "--all", "--json", cwd=tmp_path).stdout)
    mask = Mask.from_bits(np.asarray(Image.open(found["mask"])) == 255)
    assert max(mask.iou(BODY), mask.iou(FIGURE)) > 0.9
    assert Image.open(found["overlay"]).size == SIZE
    assert found["whole"]["area"] > found["subpart"]["area"] > 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "--point"),
        (["--point", "1;2"], "2 numbers"),
        (["--point", "320,5"], "320×240"),
        (["--box", "5,5,5,9"], "nothing"),
    ],
)
def test_segment_refuses_bad_prompts(picture, arguments, cause):
    done = run_command("segment", picture, *arguments)
    assert (done.returncode, cause in done.stderr) == (1, True)


@pytest.mark.slow
def test_eval_counts_clicks_and_writes_a_report(picture, tmp_path):
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    picture.rename(tmp_path / "images/scene.png")
    numbers = DISC.within(SIZE.window) + 2 * FIGURE.within(SIZE.window)
    Image.fromarray(numbers.astype(np.uint8)).save(tmp_path / "masks/scene.png")
    (tmp_path / "labels.json").write_text(json.dumps({"scene": {"1": "<script>", "2": "figure"}}))

    found = json.loads(run_command("eval", tmp_path, "--json", cwd=tmp_path).stdout)
    for policy in ("baseline", "clickmask"):
        assert (found[policy]["objects"], len(found[policy]["iou_per_click"])) == (2, 20)
    assert 1 <= found["clickmask"]["noc_90"] <= 1.5
    assert found["clickmask"]["box_iou"] > 0.9
    assert found["clickmask"]["contradicted_share"] == 0
    page = (tmp_path / "clickmask-eval.html").read_text()
    assert (page.count("<polyline"), page.count("<img")) == (2, 2)
    assert "&lt;script&gt;" in page
    assert "<script>" not in page

"""What `clickmask eval` and `clickmask models` call their figures."""

import copy
import json

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from clickmask.cli.main import app
from clickmask.evaluation import report
from clickmask.evaluation.trials import Trial, summarize
from clickmask.geometry import NO_MASK
from clickmask.models.prompt_encoder import PointKind
from clickmask.store.versions import Version
from tests.support.pictures import DISC, SCENE, SIZE

VERSION_FIELDS = {"number": 3, "run": "1", "labels": [], "options": {}, "trained_on": [], "held_out": []}


def run_in_process(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.mark.slow
def test_eval_served_in_names_baseline_base_and_tuned(encoder, decoder, tmp_path, monkeypatch):
    for name, image in {"images": SCENE, "masks": Image.fromarray(DISC.within(SIZE.window).astype(np.uint8))}.items():
        (tmp_path / name).mkdir()
        image.save(tmp_path / name / "scene.png")
    tuned = copy.deepcopy(decoder)
    tuned.prompt_encoder.point_embed.weight.data[PointKind.BOX_START :] *= -1
    version = Version(base_model="sam2.1-hiera-tiny", base_digest=encoder.digest, figures={}, **VERSION_FIELDS)
    monkeypatch.setattr("clickmask.cli.evaluate.load_networks", lambda: (encoder, decoder))
    monkeypatch.setattr("clickmask.cli.evaluate._served_version", lambda _: (version, tuned.to_bytes()))

    result = json.loads(run_in_process("eval", tmp_path, "--served-in=1", "--json"))
    models = [result[key]["model"] for key in ("baseline", "base", "clickmask")]
    assert models == ["sam2.1-hiera-tiny", "sam2.1-hiera-tiny", "sam2.1-hiera-tiny+v3"]
    assert result["base"]["box_iou"] > max(0.9, result["clickmask"]["box_iou"])
    page = (tmp_path / "clickmask-eval.html").read_text()
    assert "<th>baseline</th><th>base</th><th>tuned</th>" in page
    assert "base is sam2.1-hiera-tiny, tuned is sam2.1-hiera-tiny+v3" in page
    assert page.count("<polyline") == 3


@pytest.mark.parametrize(("max_clicks", "expected_name"), [(20, "NoC@85"), (10, "NoC10@85")])
def test_noc_is_named_by_its_click_limit(max_clicks, expected_name, monkeypatch):
    failed_trial = Trial("Cat", [0.5] * max_clicks, 0.5, [], NO_MASK, 0, [0.01])
    summary = summarize([failed_trial])
    row_name, value = report.summary_table({"after": summary}).rows[0]
    assert (row_name.endswith(f"({expected_name})"), float(value)) == (True, max_clicks)
    assert f"({expected_name})" in report.label_table({"after": [failed_trial]})[0].title

    figures = {"reason": "", "before": summary, "after": summary}
    version = Version(base_model="m", base_digest="d", figures=figures, **VERSION_FIELDS)
    monkeypatch.setattr("clickmask.cli.models._call", lambda *_: version.model_dump(mode="json"))
    assert f"{expected_name} {max_clicks}.00 to {max_clicks}.00" in run_in_process("models", "show", 1, 3)

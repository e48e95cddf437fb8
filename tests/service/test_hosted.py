"""Under the released `label-studio-ml`, started the way docs/switching.md says."""

import subprocess
import sys
import sysconfig

import httpx
import pytest

from clickmask.processes import Child
from clickmask.store.runs import Runs
from scripts import services
from tests.support.deployment import CREDENTIALS
from tests.support.pictures import DISC
from tests.support.requests import IMAGE, PROMPTS, control, mask_of, point, predict, view

pytestmark = pytest.mark.slow


def test_it_serves_each_project_by_its_own_config_and_starts_training(
    private_redis, redis, uploads, upload_settings, weights_dir, tmp_path
):
    projects = {
        number: {
            "id": number,
            "created_at": "2023-11-14T22:13:20Z",
            "label_config": view(IMAGE, control(tag, "mask"), PROMPTS),
        }
        for number, tag in ((21, "BrushLabels"), (22, "PolygonLabels"))
    }
    for number, project in projects.items():
        uploads.serve(f"/api/projects/{number}/", lambda _, project=project: (200, project, {}))
    settings = (
        upload_settings | CREDENTIALS | {"REDIS_URL": private_redis[1], "CLICKMASK_WEIGHTS_DIR": str(weights_dir)}
    )
    env = services.clean_env(settings)
    env["PATH"] = f"{sysconfig.get_path('scripts')}:{env['PATH']}"
    host, port = [sys.executable, "-m", "label_studio_ml.server"], services.free_port()
    (tmp_path / "model.py").write_text("from clickmask_backend.hosted import Clickmask\n")
    subprocess.run([*host, "init", "hosted", "--script", "model.py:Clickmask"], env=env, check=True)

    server = Child("label-studio-ml", [*host, "start", "hosted", "--host", "127.0.0.1", "--port", str(port)], env)
    login = tuple(CREDENTIALS.values())
    try:
        with (
            services.clickmask("worker", settings=settings),
            httpx.Client(base_url=f"http://127.0.0.1:{port}", auth=login, timeout=100) as http,
        ):
            services.wait_until(lambda: http.get("/health", auth=None).is_success, server)
            assert http.post(
                "/setup", json={"project": "22.1700000000", "schema": projects[22]["label_config"]}
            ).is_success

            def results(number, context):
                request = predict("/data/upload/1/scene.png", context)
                request["tasks"][0]["project"] = number
                assert http.post("/predict", json=request, auth=None).status_code == 401
                return http.post("/predict", json=request).json()["results"]

            assert results(21, None) == [[]]
            assert mask_of(results(21, [point(80, 110)])[0]["result"][0]).iou(DISC) > 0.9
            assert results(22, [point(80, 110)])[0]["result"][0]["type"] == "polygonlabels"

            assert http.post("/webhook", json={"action": "START_TRAINING", "project": projects[21]}).is_success
            services.wait_until(Runs(redis, weights_dir, "21.1700000000").active, server, 60)
    finally:
        server.stop()

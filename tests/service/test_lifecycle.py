"""Installing, starting, refusing to start, and stopping."""

import signal
import subprocess
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from scripts import services
from tests.support.deployment import deployed, run_command
from tests.support.pictures import DISC
from tests.support.requests import mask_of, point, predict

pytestmark = pytest.mark.slow

CLICK = predict("/data/upload/1/scene.png", [point(80, 110)])


def test_the_service_answers_while_weights_download(site, private_redis, upload_settings, tmp_path):
    asked, released = threading.Event(), threading.Event()

    def slow_hub(_):
        asked.set()
        released.wait(120)
        return 503, b"", {}

    site.otherwise = slow_hub
    settings = {
        "HF_ENDPOINT": site.url,
        "CLICKMASK_WEIGHTS_DIR": str(tmp_path),
        "REDIS_URL": private_redis[1],
    }
    with (
        deployed(tmp_path, upload_settings | settings, ("serve",), workers=None) as backend,
        ThreadPoolExecutor() as pool,
    ):
        assert asked.wait(60)
        click = pool.submit(backend.http.post, "/predict", json=CLICK)
        assert backend.http.post("/setup", json={}).json() == {"model_version": "sam2.1-hiera-tiny"}
        assert backend.results(predict("/data/upload/1/scene.png", None)) == [[]]
        status = backend.http.get("/status").json()
        assert "downloading" in status["model_problem"]
        assert status["queued"]["clickmask-prefetch"] == 1

        backend.child.process.terminate()
        assert click.result().status_code == 503
        assert "downloading" in click.result().json()["detail"]
        released.set()


def test_several_workers_share_out_the_cores(upload_settings, tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with deployed(tmp_path, upload_settings, ("up", "--workers", "2"), workers=None) as backend:
        children = psutil.Process(backend.child.process.pid).children()
        limited = [(it.cmdline()[-1], int(count)) for it in children if (count := it.environ().get("OMP_NUM_THREADS"))]
    assert sorted(limited) == [
        (f"--index={index}", max(1, len(psutil.Process().cpu_affinity()) // 2)) for index in range(2)
    ]


def test_a_dead_worker_is_replaced_and_ctrl_c_leaves_no_process(upload_settings, tmp_path):
    with deployed(tmp_path, upload_settings, workers=None) as backend:
        up = psutil.Process(backend.child.process.pid)
        next(child for child in up.children() if "--index=0" in child.cmdline()).kill()
        assert mask_of(backend.regions(CLICK)[0]).iou(DISC) > 0.9
        status = backend.http.get("/status").json()
        assert status["fingerprint"]
        assert status["fingerprint"] in [worker["fingerprint"] for worker in status["workers"]]

        children = up.children(recursive=True)
        up.send_signal(signal.SIGINT)
        assert backend.child.process.wait(60) == 0
        assert len(children) >= 3
        assert not [child for child in children if child.is_running()]
    assert "Traceback" not in backend.log.read_text()


@pytest.mark.parametrize(
    ("arguments", "settings", "cause"),
    [
        (["up", "--host", "0.0.0.0"], {}, "BASIC_AUTH_USER"),
        (["serve", "--host", ""], {}, "BASIC_AUTH_USER"),
        (["up"], {"LABEL_STUDIO_URL": "localhost:8080"}, "LABEL_STUDIO_URL must start with http://"),
        (["serve"], {}, "REDIS_URL is not set"),
        (["up"], {"CLICKMASK_DEVICE": "cuda:7"}, "CLICKMASK_DEVICE is cuda:7"),
        (["up"], {"CLICKMASK_MODEL": __file__}, "Cannot read the model"),
    ],
)
def test_a_wrong_setting_is_refused_at_start(arguments, settings, cause):
    done = run_command(*arguments, "--port", services.free_port(), settings=settings)
    assert done.returncode == 78
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_an_installed_wheel_serves_a_click(upload_settings, tmp_path):
    def run(*command):
        subprocess.run(command, check=True, capture_output=True)

    # The default builds the wheel from the source archive, which checks both.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, services.ROOT)
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    python = tmp_path / "env/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", *tmp_path.glob("*.whl"))
    # Borrow the dependencies. The checkout's own .pth file is not followed from here.
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    with deployed(tmp_path, upload_settings, python=str(python)) as backend:
        assert mask_of(backend.regions(CLICK)[0]).iou(DISC) > 0.9


def test_commands_that_talk_to_a_server_do_not_import_torch():
    done = run_command(
        "doctor",
        settings={
            "PYTHONPROFILEIMPORTTIME": "1",
            "CLICKMASK_URL": f"http://127.0.0.1:{services.free_port()}",
            "LABEL_STUDIO_URL": f"http://127.0.0.1:{services.free_port()}",
        },
    )
    assert "Run `clickmask up`" in done.stdout
    assert "httpx" in done.stderr
    assert "torch" not in done.stderr

from contextlib import closing
from unittest.mock import Mock

import psutil
import pytest

from clickmask.settings import load_settings
from clickmask.store.runs import Run, Runs
from clickmask.store.versions import Version, Versions
from clickmask_worker.supervise import Supervisor
from tests.support.deployment import settings_of

pytestmark = pytest.mark.slow


def children():
    return {it.pid for it in psutil.Process().children()}


def test_only_with_a_gpu_is_the_next_runs_process_kept_waiting(monkeypatch, private_redis, redis, site, tmp_path):
    others = children()
    site.otherwise = lambda _: (401, b"", {})
    for name, value in {"REDIS_URL": private_redis[1], "LABEL_STUDIO_URL": site.url}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("CLICKMASK_WEIGHTS_DIR", str(tmp_path))

    monkeypatch.setattr("ctypes.util.find_library", lambda _: None)
    with closing(Supervisor(load_settings(), lambda: False)):
        assert children() == others

    monkeypatch.setattr("ctypes.util.find_library", lambda _: "libcuda.so.1")
    with closing(Supervisor(load_settings(), lambda: False)) as supervisor:
        (first,) = children() - others
        supervisor.run(run := Run(project="1.1"))
        assert "LABEL_STUDIO_API_KEY" in Runs(redis, tmp_path, "1.1").get(run.id).message
        (second,) = children() - others
        assert second != first
    assert children() == others


@pytest.mark.parametrize("is_cancelled", [True, False], ids=["cancelled", "killed"])
@pytest.mark.parametrize(("expected_state", "is_pinned"), [("promoted", False), ("kept", True), (None, False)])
def test_a_run_interrupted_after_storing_its_version_records_that_version(
    monkeypatch, private_redis, redis, tmp_path, is_cancelled, expected_state, is_pinned
):
    run, runs, versions = Run(project="1.1"), Runs(redis, tmp_path, "1.1"), Versions(tmp_path, "1.1")
    if is_pinned:
        versions.pin(0)
    fields = {"base_model": "m", "base_digest": "d", "labels": [], "options": {}, "trained_on": [], "held_out": []}
    version = Version(run=run.id if expected_state else "an earlier run", figures={"reason": "It won."}, **fields)
    # The process stores the version at the last moment, and never updates its record.
    child = Mock(**{"process.poll.return_value": None if is_cancelled else -9})
    child.stop.side_effect = lambda: versions.state().versions or versions.add(version, b"weights", beaten=0)
    monkeypatch.setattr("clickmask_worker.supervise.Child", lambda *_: child)
    if is_cancelled:
        runs.cancel(run)

    settings = settings_of(REDIS_URL=private_redis[1], CLICKMASK_WEIGHTS_DIR=tmp_path, CLICKMASK_DEVICE="cpu")
    with closing(Supervisor(settings, lambda: False)) as supervisor:
        supervisor.run(run)
    recorded = runs.get(run.id)
    if expected_state:
        assert (recorded.state, recorded.version, recorded.message.endswith("It won.")) == (expected_state, 1, True)
    else:
        assert (recorded.state, recorded.version) == ("cancelled" if is_cancelled else "failed", None)

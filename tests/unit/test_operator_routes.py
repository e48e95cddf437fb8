"""Readiness and version routes of an in-process backend."""

import pytest
from fastapi.testclient import TestClient

from clickmask.cli.backend import Backend
from clickmask.cli.checkup import Checkup
from clickmask.store.status import Status, StatusBoard, WorkerState
from clickmask.store.versions import Version, Versions
from clickmask_backend.app import create_app
from clickmask_backend.model import Model
from clickmask_backend.service import Service
from tests.support.deployment import settings_of

DIGEST, FINGERPRINT = "aaaa", "aaaa.1"


@pytest.fixture
def client(private_redis, site, tmp_path):
    settings = settings_of(
        REDIS_URL=private_redis[1],
        CLICKMASK_WEIGHTS_DIR=tmp_path,
        LABEL_STUDIO_URL=site.url,
        LABEL_STUDIO_API_KEY="a-secret-token",
    )
    service = Service(settings)
    service.loader.model, service.loader.problem = Model(DIGEST, FINGERPRINT, None, None), None
    return TestClient(create_app(settings, service))


def announce_workers(redis, fingerprints):
    for index, fingerprint in enumerate(fingerprints):
        device = "cpu (float32)" if fingerprint else None
        StatusBoard(redis).announce(WorkerState(name=f"w{index}", model="m", device=device, fingerprint=fingerprint))


@pytest.mark.parametrize("fingerprints", [["bbbb.1"], ["aaaa.2"], ["bbbb.1", FINGERPRINT]])
def test_a_worker_with_other_weights_fails_ready_and_doctor(client, redis, site, monkeypatch, fingerprints):
    announce_workers(redis, fingerprints)
    response = client.get("/ready")
    assert response.status_code == 503
    cause = response.json()["detail"]
    assert all(text in cause for text in ("w0", fingerprints[0], FINGERPRINT, "CLICKMASK_MODEL"))
    assert client.get("/ready?only=model").status_code == 200

    monkeypatch.setenv("LABEL_STUDIO_URL", site.url)
    monkeypatch.setattr(Backend, "status", lambda _: Status.model_validate(client.get("/status").json()))
    assert ("Workers", "failed", cause) in Checkup().run(None)


def test_a_loading_worker_beside_a_matching_one_is_ready(client, redis):
    announce_workers(redis, [None, FINGERPRINT])
    assert client.get("/ready").status_code == 200


@pytest.fixture
def versions(site, tmp_path):
    """Versions 1 and 2 of project 1, with version 2 active."""
    site.serve("/api/projects/1/", lambda _: (200, {"id": 1, "created_at": "2023-11-14T22:13:20Z"}, {}))
    versions = Versions(tmp_path, "1.1700000000")
    fields = {"run": "1", "labels": [], "options": {}, "trained_on": [], "held_out": [], "figures": {}}
    for baseline in (0, 1):
        versions.add(Version(base_model="m", base_digest=DIGEST, **fields), b"weights", baseline)
    return versions


@pytest.mark.parametrize("fault", ["Redis is down", "a run record is damaged"])
def test_a_committed_version_change_reports_success(client, versions, private_redis, fault):
    if fault == "Redis is down":
        private_redis[0].stop()
    else:
        (versions.folder / "runs").mkdir()
        (versions.folder / "runs/20270101-000000-0000.json").write_text("{")

    for method, path, body, expected in [
        ("POST", "/rollback", {}, (1, False, [1, 2])),
        ("POST", "/pin", {"version": 2}, (2, True, [1, 2])),
        ("POST", "/pin", {"version": None}, (2, False, [1, 2])),
        ("DELETE", "/1", None, (2, False, [2])),
        ("GET", "", None, (2, False, [2])),
    ]:
        response = client.request(method, f"/projects/1/models{path}", json=body)
        state = versions.state()
        assert (state.in_service, state.is_pinned, state.versions) == expected
        assert response.status_code == 200, response.text
        assert response.json()["number_in_service"] == state.in_service

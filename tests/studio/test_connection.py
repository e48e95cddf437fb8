"""The backend URL, the webhook and SSRF protection, against a real Label Studio."""

import socket

import pytest

from clickmask.cli.checkup import Checkup
from clickmask.cli.connect import connect
from clickmask.errors import ClickmaskError
from clickmask.labelstudio.client import LabelStudio
from clickmask.labelstudio.projects import WEBHOOK_HEADER, list_project_ids
from clickmask.labelstudio.ssrf import build_ssrf_settings
from clickmask.settings import load_settings
from scripts import services
from tests.support.requests import CONFIG

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _deployment_settings(deployment, monkeypatch, _no_settings_of_the_developer):
    """The commands run in this process, which saves an interpreter start for each."""
    for name, value in deployment.settings.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def project_id(studio):
    return studio.create_project(CONFIG)


@pytest.fixture
def other_backend(site):
    """A backend that passes Label Studio's health and setup checks."""
    site.otherwise = lambda _: (200, {"model_version": "1"}, {})
    return site


@pytest.fixture
def blocked_url():
    """A server on another loopback address than the backend's."""
    with socket.create_server(("127.0.0.2", 0)) as server:
        yield f"http://127.0.0.2:{server.getsockname()[1]}"


def list_backend_urls(studio, project_id):
    return [backend["url"] for backend in studio.call("GET", f"/api/ml/?project={project_id}")]


def list_webhooks(studio, project_id):
    return studio.call("GET", f"/api/webhooks/?project={project_id}")


def update_webhook(studio, project_id, **fields):
    (webhook,) = list_webhooks(studio, project_id)
    studio.call("PATCH", f"/api/webhooks/{webhook['id']}/", json=fields)


def run_doctor(project_id):
    return {finding.check.removeprefix(f"Project {project_id}, "): finding for finding in Checkup().run(project_id)}


def test_a_host_without_a_dot_is_rejected_before_anything_changes(studio):
    project_id = studio.create_project()
    for target in (project_id, None):
        with pytest.raises(ClickmaskError, match=r"(?s)with a dot.*--backend-url http://backend\.internal:9090"):
            connect(target, backend_url="http://backend:9090")

    assert not studio.call("GET", f"/api/projects/{project_id}/")["parsed_label_config"]
    assert list_backend_urls(studio, project_id) == list_webhooks(studio, project_id) == []
    assert studio.create_project() == project_id + 1  # No project was created and deleted.


def test_an_unreachable_backend_url_leaves_an_existing_project_unchanged(studio):
    project_id = studio.create_project()
    with pytest.raises(ClickmaskError, match="--backend-url"):
        connect(project_id, backend_url=f"http://127.0.0.1:{services.free_port()}")
    assert not studio.call("GET", f"/api/projects/{project_id}/")["parsed_label_config"]
    assert list_backend_urls(studio, project_id) == list_webhooks(studio, project_id) == []


def test_doctor_reports_each_webhook_fault_and_connect_repairs_it(studio, project_id, site):
    def assert_reported_and_repaired(expected_cause):
        finding = run_doctor(project_id)["webhook"]
        assert finding.state == "failed"
        assert expected_cause in finding.detail
        connect(project_id)

    connect(project_id)
    studio.call("DELETE", f"/api/webhooks/{list_webhooks(studio, project_id)[0]['id']}/")
    assert_reported_and_repaired("is missing")
    # In the order of doctor's checks, so each cause also shows that the previous fault was repaired.
    for fields, expected_cause in (
        ({"is_active": False}, "is inactive"),
        ({"url": f"{site.url}/webhook"}, f"points to {site.url}/webhook"),
        ({"headers": {WEBHOOK_HEADER: "stale"}}, "lacks the current"),
        ({"send_payload": False}, "sends no payload"),
    ):
        update_webhook(studio, project_id, **fields)
        assert_reported_and_repaired(expected_cause)
    assert run_doctor(project_id)["webhook"].state == "ok"


def test_a_project_on_another_deployment_is_reported_until_it_is_moved(studio, deployment, project_id, other_backend):
    our_url = deployment.settings["CLICKMASK_URL"]
    other_backend.serve("/deployment", b'{"id": "other"}')
    fields = {"project": project_id, "url": other_backend.url, "title": "clickmask", "is_interactive": True}
    studio.call("POST", "/api/ml/", json=fields)

    for backend_url in (None, other_backend.url):
        with pytest.raises(ClickmaskError, match=f"different deployment.*--backend-url {our_url}"):
            connect(project_id, backend_url=backend_url)
    finding = run_doctor(project_id)["connection"]
    assert finding.state == "failed"
    assert "different deployment" in finding.detail

    connect(project_id, backend_url=our_url)
    assert list_backend_urls(studio, project_id) == [our_url]
    assert [webhook["url"] for webhook in list_webhooks(studio, project_id)] == [f"{our_url}/webhook"]


def test_a_second_address_of_the_same_deployment_is_kept(studio, deployment, project_id, other_backend):
    other_backend.serve("/deployment", deployment.http.get("/deployment").content)
    connect(project_id, backend_url=other_backend.url)
    connect(project_id)

    assert list_backend_urls(studio, project_id) == [other_backend.url]
    findings = run_doctor(project_id)
    assert findings["connection"].state == findings["webhook"].state == "ok"


def test_an_address_without_a_deployment_id_is_connected_with_a_note(project_id, other_backend, capsys):
    other_backend.serve("/deployment", lambda _: (404, b"<h1>Not Found</h1>", {}))  # As under label-studio-ml.
    connect(project_id, backend_url=other_backend.url)
    finding = run_doctor(project_id)["connection"]
    assert finding.state == "note"
    assert f"Label Studio calls {other_backend.url}" in finding.detail
    assert finding.detail in capsys.readouterr().out


def test_replace_removes_only_the_previous_backends_webhook(studio, deployment, project_id, other_backend):
    fields = {"project": project_id, "url": f"{other_backend.url}/", "title": "Theirs", "is_interactive": True}
    studio.call("POST", "/api/ml/", json=fields)
    studio.call("POST", "/api/webhooks/", json={"project": project_id, "url": f"{other_backend.url}/audit"})
    assert "--replace" in run_doctor(project_id)["connection"].detail
    assert not any("Authorization" in request.headers for request in other_backend.requests)

    connect(project_id, replace=True)
    expected_urls = {f"{other_backend.url}/audit", f"{deployment.settings['CLICKMASK_URL']}/webhook"}
    assert {webhook["url"] for webhook in list_webhooks(studio, project_id)} == expected_urls


def test_connect_keeps_a_webhooks_actions_and_headers(studio, project_id):
    connect(project_id)
    update_webhook(studio, project_id, send_for_all_actions=False, actions=["TASKS_CREATED"], headers={"X-Team": "a"})
    connect(project_id)

    (webhook,) = list_webhooks(studio, project_id)
    assert (webhook["send_for_all_actions"], webhook["actions"]) == (False, ["TASKS_CREATED"])
    assert webhook["headers"].keys() == {"X-Team", WEBHOOK_HEADER}
    finding = run_doctor(project_id)["webhook"]
    assert finding.state == "note"
    assert "ANNOTATION_CREATED" in finding.detail


def test_a_blocked_address_gets_the_settings_that_allow_it(project_id, blocked_url):
    with pytest.raises(ClickmaskError, match="SSRF protection blocks") as raised:
        connect(project_id, backend_url=blocked_url)
    for name, value in build_ssrf_settings(["127.0.0.2"]).items():
        assert f"{name}={value}" in str(raised.value).splitlines()


def test_only_the_backends_address_is_allowed_on_any_port(studio, project_id, site, blocked_url):
    connect(project_id)
    assert run_doctor(project_id)["SSRF protection"].state == "ok"

    url = site.serve("/tasks.json", b'[{"image": "a.png"}]')
    endpoint = f"/api/projects/{project_id}/import"
    assert "reserved network" in studio.http.post(endpoint, data={"url": f"{blocked_url}/tasks.json"}).text
    assert studio.call("POST", endpoint, data={"url": url})["task_count"] == 1


def test_project_ids_are_listed_across_pages(studio):
    created_ids = [studio.create_project() for _ in range(3)]
    project_count = studio.call("GET", "/api/projects/", params={"include": "id"})["count"]
    project_ids = list(list_project_ids(LabelStudio(load_settings()), page_size=project_count - 2))
    assert (len(project_ids), project_ids[-3:]) == (project_count, created_ids)

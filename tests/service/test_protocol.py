"""Label Studio's other calls, credentials and bad input."""

import json
import re

import pytest

from clickmask_backend.app import create_app
from tests.support.deployment import settings_of
from tests.support.pictures import OTHER_SIZE, SCENE, encoded
from tests.support.requests import CONFIG, IMAGE, PROMPTS, box, point, predict, view

pytestmark = pytest.mark.slow

SCENE_URL = "/data/upload/1/scene.png"
EVENTS = ["TASKS_CREATED", "TASKS_DELETED", "ANNOTATION_CREATED", "ANNOTATIONS_DELETED", "PROJECT_UPDATED"]


@pytest.mark.parametrize("schema", [CONFIG, "<View></View>"])
@pytest.mark.parametrize("extra_params", [{"a": 1}, '{"a": 1}', None])
def test_setup_answers_the_model_version(backend, schema, extra_params):
    request = {"project": "1.1700000000", "schema": schema, "access_token": "x", "extra_params": extra_params}
    assert backend.http.post("/setup", json=request).json() == {"model_version": "sam2.1-hiera-tiny"}
    assert backend.http.get("/versions").json() == {"versions": ["sam2.1-hiera-tiny"]}


@pytest.mark.parametrize("config", [CONFIG, "<View></View>"])
def test_without_a_context_each_task_gets_an_empty_list(backend, config):
    request = predict(SCENE_URL, None, config)
    request["tasks"] += [{"id": 2, "data": {"text": "no image"}}, {"id": 3, "data": {"image": SCENE_URL}}]
    assert backend.results(request) == [[], [], []]


@pytest.mark.parametrize("action", EVENTS)
def test_events_are_taken_with_the_projects_token_and_not_without(backend, uploads, action):
    project = {"id": 1, "created_at": "2023-11-14T22:13:20.5Z"}
    uploads.serve("/api/projects/1/", lambda _: (200, project, {}))
    token = backend.http.get("/projects/1/webhook-token").json()["token"]
    for headers, status in (({"X-Clickmask-Token": token}, 200), ({"X-Clickmask-Token": "guess"}, 401), ({}, 401)):
        event = {"action": action, "project": project}
        assert backend.http.post("/webhook", json=event, headers=headers, auth=None).status_code == status


@pytest.mark.parametrize("auth", [None, ("operator", "wrong"), ("é", "ü")])
def test_every_route_but_health_needs_credentials(backend, auth):
    routes = create_app(settings_of(), service=None).openapi()["paths"]
    assert len(routes) > 20
    for path, methods in routes.items():
        for method in methods:
            response = backend.http.request(method, re.sub(r"{\w+}", "1", path), json={}, auth=auth)
            assert response.status_code == (200 if path == "/health" else 401), path


@pytest.mark.parametrize(
    ("request_body", "status", "cause"),
    [
        ([], 422, "The request"),
        ({"project": "1.1"}, 422, "tasks"),
        (predict(SCENE_URL, [point(1, 1, value={"x": "left", "y": 1})]), 422, "value.x"),
        (predict(SCENE_URL, [point(1, 1, value={})]), 422, "no x and y"),
        (predict(SCENE_URL, [point(900, 1)]), 422, "outside the image"),
        (predict(SCENE_URL, [box(400, 10, 500, 90)]), 422, "covers nothing"),
        (predict(SCENE_URL, [point(1, 1, label="Bird")]), 422, "no label 'Bird'"),
        (predict(SCENE_URL, [point(1, 1, item_index=3)]), 422, "item_index 3"),
        (predict(SCENE_URL, [point(1, 1, size=OTHER_SIZE)]), 422, "200×240, but the file is 320×240"),
        (predict(SCENE_URL, [point(1, 1)], "<View"), 422, "not valid XML"),
        (predict(SCENE_URL, [point(1, 1)], view(IMAGE)), 422, "no control for masks"),
        (predict(SCENE_URL, [point(1, 1)], view(PROMPTS)), 422, "no Image tag"),
        (predict({"photo": SCENE_URL}, [point(1, 1)]), 422, "no image URL in $image"),
        (predict("file:///etc/hostname", [point(1, 1)]), 422, "not an upload"),
        (predict("/data/upload/1/gone.png", [point(1, 1)]), 502, "404"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_has_its_cause_in_the_body_and_the_log(backend, request_body, status, cause):
    response = backend.http.post("/predict", json=request_body)
    assert response.status_code == status
    assert cause in response.json()["detail"]
    assert any(
        response.json()["detail"] in json.loads(line)["message"] for line in backend.log.read_text().splitlines()
    )


def test_bodies_that_are_not_json_are_refused(backend):
    assert backend.http.post("/predict", content="{", headers={"Content-Type": "application/json"}).status_code == 400
    assert backend.http.post("/predict", content="{}", headers={"Content-Type": "text/plain"}).status_code == 415


def test_a_private_host_is_refused_and_no_secret_is_logged(backend, site):
    url = site.serve("/a.png", encoded(SCENE)) + "?signature=a-secret-signature"
    response = backend.http.post("/predict", json=predict(url, [point(1, 1)]))
    assert "CLICKMASK_IMAGE_HOSTS" in response.json()["detail"]
    assert site.requests == []
    backend.http.post("/predict", json=predict("/data/gone.png?signature=a-secret-signature", [point(1, 1)]))

    assert "gone.png" in backend.http.get("/status").json()["failures"][0]["cause"]
    assert "a-secret" not in backend.log.read_text() + backend.http.get("/status").text

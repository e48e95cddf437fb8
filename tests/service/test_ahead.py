"""Embedding before anybody clicks, without making those who do wait."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest

from scripts import services
from tests.support.pictures import DISC, RED, SIZE, encoded, paint
from tests.support.requests import CONFIG, mask_of, point, predict

pytestmark = pytest.mark.slow


def project_with(uploads, number, count):
    """Returns the project as events describe it, and its tasks' URLs. Task numbers start at 100 × `number`."""
    project = {"id": number, "created_at": "2023-11-14T22:13:20Z", "label_config": CONFIG}
    urls = {100 * number + index: f"/data/upload/{number}/{index}.png" for index in range(count)}
    for task, url in urls.items():
        uploads.serve(url, encoded(paint(SIZE, (DISC, RED), seed=task)))

    def task_list(request):
        query = parse_qs(urlsplit(request.path).query)
        after = json.loads(query["query"][0])["filters"]["items"][-1]["value"]
        tasks = [{"id": task, "data": {"image": url}} for task, url in urls.items() if task > after]
        return 200, {"tasks": tasks if query["project"] == [str(number)] else []}, {}

    uploads.serve(f"/api/projects/{number}/", lambda _: (200, project, {}))
    uploads.serve("/api/tasks/", task_list)
    return project, urls


def test_opening_a_task_embeds_the_next_but_a_waiting_labeler_goes_first(backend, uploads):
    _, urls = project_with(uploads, 5, 2)
    before = backend.encoder_runs()
    backend.results(predict(urls[500], None, project="5.1700000000", id=500))
    services.wait_until(lambda: any(request.path == urls[500] for request in uploads.requests), backend.child)

    urgent = uploads.serve("/data/upload/5/urgent.png", encoded(paint(SIZE, (DISC, RED), seed=5)))
    assert mask_of(backend.regions(predict(urgent, [point(80, 110)], id=599))[0]).iou(DISC) > 0.9
    services.wait_until(lambda: "Embedded task 501" in backend.log.read_text(), backend.child, 90)
    assert backend.log.read_text().index("Embedded task 599") < backend.log.read_text().index("Embedded task 501")
    backend.regions(predict(urls[501], [point(80, 110)], project="5.1700000000", id=501))
    assert backend.encoder_runs() == before + 3


def test_an_import_starts_embedding_only_with_that_projects_token(backend, uploads):
    project_with(uploads, 7, 0)
    others_token = backend.http.get("/projects/7/webhook-token").json()["token"]
    project, urls = project_with(uploads, 6, 1)
    token = backend.http.get("/projects/6/webhook-token").json()["token"]

    def send(action, token, project):
        event = {"action": action, "project": project, "tasks": [{"id": 1, "data": {"image": "/data/forged.png"}}]}
        return backend.http.post("/webhook", json=event, headers={"X-Clickmask-Token": token}, auth=None)

    before, seen = backend.encoder_runs(), len(uploads.requests)
    for wrong in ("", others_token, token):
        assert send("TASKS_CREATED", wrong, project | {"id": 8}).status_code == 401
    assert send("START_TRAINING", token, project).status_code == 401
    send("TASKS_CREATED", token, project)
    services.wait_until(lambda: backend.encoder_runs() > before, backend.child, 60)
    paths = {request.path.partition("?")[0] for request in uploads.requests[seen:]}
    assert paths == {"/api/projects/6/", "/api/tasks/", urls[600]}


def test_embed_fills_the_cache_and_counts_what_failed(backend, uploads):
    _, urls = project_with(uploads, 9, 3)
    uploads.serve(urls[901], b"not an image")
    uploads.serve(urls[902], uploads.routes[urls[900]])
    before = backend.encoder_runs()

    done = backend.run("embed", 9, "--json")
    counts = json.loads(done.stdout)
    assert (counts["total"], counts["done"], counts["failed"], done.returncode) == (3, 2, 1, 1)
    backend.regions(predict(urls[900], [point(80, 110)], project="9.1700000000"))
    assert backend.encoder_runs() == before + 1

"""Paging, retries and prediction ownership, against a mock Label Studio."""

import json
import time
from email.utils import formatdate
from urllib.parse import parse_qs, urlsplit

import pytest

from clickmask.errors import ClickmaskError, UpstreamError
from clickmask.images.fetch import ImageFetcher
from clickmask.images.source import ImageSource
from clickmask.labelstudio.client import LabelStudio
from clickmask.labelstudio.predictions import Predictions
from tests.support.deployment import settings_of
from tests.support.site import drop_connection, respond_with

SUCCESS = respond_with(200, {"id": 1})
TRANSIENT_FAILURES = {str(status): respond_with(status) for status in (429, 502, 503, 504)} | {
    "dropped connection": drop_connection,
    "truncated body": respond_with(200, b"{", {"Content-Length": 9}),
}
REGION = {"origin": "prediction", "meta": {"prelabel": "old"}}
PREDICTION = {"model_version": "clickmask", "result": [REGION | {"meta": {"prelabel": "new"}}]}


@pytest.fixture(autouse=True)
def delays(monkeypatch):
    """Record the seconds between attempts instead of sleeping."""
    delays = []
    monkeypatch.setattr(time, "sleep", delays.append)
    return delays


@pytest.fixture
def settings(site):
    return settings_of(LABEL_STUDIO_URL=site.url, LABEL_STUDIO_API_KEY="token", CLICKMASK_IMAGE_HOSTS="localhost")


@pytest.fixture
def client(settings):
    return LabelStudio(settings)


@pytest.fixture
def predictions(site, client):
    site.serve("/api/tasks/7/annotations/", b"[]")
    return Predictions(client, "clickmask")


def list_writes(site):
    return [(request.command, request.path) for request in site.requests if request.command != "GET"]


@pytest.mark.parametrize(("task_count", "page_size_max"), [(350, 100), (300, 100), (350, 20), (350, 1000), (0, 100)])
def test_all_tasks_are_listed_when_the_server_caps_the_page_size(site, client, task_count, page_size_max):
    def list_tasks(request):
        query = parse_qs(urlsplit(request.path).query)
        ids = range(json.loads(query["query"][0])["filters"]["items"][-1]["value"] + 1, task_count + 1)
        page = ids[: min(int(query["page_size"][0]), page_size_max)]
        return 200, {"tasks": [{"id": task_id} for task_id in page], "total": len(ids)}, {}

    site.serve("/api/tasks/", list_tasks)
    for tasks in (client.open_tasks(1), client.tasks(1)):
        assert [task["id"] for task in tasks] == list(range(1, task_count + 1))


@pytest.mark.parametrize("method", ["GET", "PATCH"])
@pytest.mark.parametrize("failure", TRANSIENT_FAILURES)
def test_an_idempotent_call_is_retried(site, client, method, failure):
    site.serve_in_order("/api/a", TRANSIENT_FAILURES[failure], SUCCESS)
    assert client.call(method, "/api/a", json={"a": 1}) == {"id": 1}
    assert [json.loads(request.body) for request in site.requests] == [{"a": 1}] * 2


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"], ids=["Label Studio", "image host"])
@pytest.mark.parametrize("failure", TRANSIENT_FAILURES)
def test_an_image_download_is_retried(site, settings, host, failure):
    site.serve_in_order("/data/a.png", TRANSIENT_FAILURES[failure], respond_with(200, b"pixels"))
    assert ImageFetcher(settings).fetch(ImageSource("1.1", 7, f"http://{host}:{site.port}/data/a.png")) == b"pixels"


@pytest.mark.parametrize("failure", sorted(TRANSIENT_FAILURES.keys() - {"429"}))
def test_a_post_that_may_have_been_applied_is_not_repeated(site, client, failure):
    site.serve_in_order("/api/a", TRANSIENT_FAILURES[failure], SUCCESS)
    with pytest.raises(UpstreamError):
        client.call("POST", "/api/a")
    assert len(site.requests) == 1


def test_a_rate_limited_post_and_a_token_refresh_are_retried(site):
    site.serve_in_order("/api/token/refresh", respond_with(502), respond_with(200, {"access": "a"}))
    site.serve_in_order("/api/a", respond_with(429), SUCCESS)
    client = LabelStudio(settings_of(LABEL_STUDIO_URL=site.url, LABEL_STUDIO_API_KEY="a.b.c"))
    assert client.call("POST", "/api/a") == {"id": 1}


@pytest.mark.parametrize(("status", "attempt_count"), [(503, 4), (500, 1), (404, 1)])
def test_the_number_of_attempts_is_bounded(site, client, status, attempt_count):
    site.serve("/api/a", respond_with(status))
    with pytest.raises(UpstreamError, match=f"answered {status}"):
        client.call("GET", "/api/a")
    assert len(site.requests) == attempt_count


@pytest.mark.parametrize(("retry_after", "expected"), [("7", 7), (formatdate(1020, usegmt=True), 20), ("soon", 0)])
def test_retry_after_sets_the_delay(site, client, delays, monkeypatch, retry_after, expected):
    monkeypatch.setattr(time, "time", lambda: 1000)
    site.serve_in_order("/api/a", respond_with(429, headers={"Retry-After": retry_after}), SUCCESS)
    assert client.call("GET", "/api/a") == {"id": 1}
    assert delays == [pytest.approx(expected, abs=0.5)]


def test_a_retry_after_beyond_the_timeout_fails_without_waiting(site, client, delays):
    site.serve("/api/a", respond_with(429, headers={"Retry-After": "6"}))
    with pytest.raises(UpstreamError, match="answered 429"):
        client.call("GET", "/api/a", timeout=5)
    assert (len(site.requests), delays) == (1, [])


def test_a_404_that_is_not_from_the_api_names_the_setting(client):
    with pytest.raises(ClickmaskError, match=r"sub-path.*LABEL_STUDIO_URL"):
        client.project(1)


@pytest.mark.parametrize(
    ("model_version", "result", "is_replaced"),
    [
        ("clickmask", [REGION], True),
        ("clickmask", [], True),
        ("corrected", [REGION], False),
        ("corrected", [], False),
        ("clickmask", [REGION, {"origin": "manual"}], False),
        ("clickmask", [REGION | {"origin": "prediction-changed"}], False),
    ],
)
def test_only_our_own_unedited_prediction_is_replaced(site, predictions, model_version, result, is_replaced):
    site.serve("/api/predictions/", respond_with(200, [{"id": 3, "model_version": model_version, "result": result}]))
    site.serve("/api/predictions/3/", SUCCESS)
    assert predictions.write(7, PREDICTION)
    assert list_writes(site) == [("PATCH", "/api/predictions/3/") if is_replaced else ("POST", "/api/predictions/")]


@pytest.mark.parametrize(("stored", "post_count"), [([], 2), ([PREDICTION], 1)], ids=["not applied", "applied"])
def test_after_a_502_a_prediction_is_posted_again_only_if_it_is_missing(site, predictions, stored, post_count):
    site.serve_in_order("/api/predictions/", respond_with(200, []), respond_with(502), respond_with(200, stored))
    assert predictions.write(7, PREDICTION)
    assert list_writes(site) == [("POST", "/api/predictions/")] * post_count

"""The operator's page, in a browser."""

import pytest

from scripts import services
from tests.support.deployment import CREDENTIALS
from tests.support.pictures import SCENE, encoded
from tests.support.requests import point, predict
from tests.support.studio import connect

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"


def test_it_shows_workers_real_clicks_runs_and_failures_with_users_text_as_text(studio, deployment, editor, browser):
    project = connect(deployment, "--label=Cat", "--title", MARKUP)
    editor.open(project, studio.upload(project, encoded(SCENE))["id"])
    editor.pick("key-point", "Cat")
    editor.click(230, 160)
    editor.click(230, 70)
    editor.accept()
    editor.submit()
    deployment.run("train", project)
    deployment.http.post("/predict", json=predict(f"/data/{MARKUP}.png?signature=hidden", [point(1, 1)]))
    services.wait_until(lambda: "&lt;img" in deployment.http.get("/").text, deployment.child, 30)

    url = str(deployment.http.base_url)
    assert browser.new_context().request.get(url).status == 401
    login = dict(zip(("username", "password"), CREDENTIALS.values(), strict=True))
    page = browser.new_context(http_credentials=login).new_page()
    page.goto(url)
    assert page.inner_text("#state") == "Ready, with sam2.1-hiera-tiny."
    assert all(text in page.inner_text("#workers") for text in ("embedding", "training", "cpu", "Waiting queue"))
    assert all(text in page.inner_text("#clicks") for text in ("Cache hits", "%", "≤"))
    assert MARKUP in page.inner_text("#failures")
    assert page.inner_text(f"#project-{project} h3") == f"{project}: {MARKUP}"
    assert page.locator(f"#project-{project} td").all_inner_texts()[1:4] == ["1", "0", "2.00"]
    assert "annotate 11 more" in page.inner_text(f"#project-{project}")
    assert (page.locator("img").count(), "hidden" in page.content()) == (0, False)
    assert deployment.run("health").stdout == "Alive.\n"

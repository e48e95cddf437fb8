"""`connect` and `doctor`, and fetching images, against a real Label Studio."""

import json
import re

import pytest

from clickmask.images.fetch import ImageFetcher
from clickmask.images.source import ImageSource
from clickmask.labelstudio.config import parse_config
from clickmask.labelstudio.instructions import INSTRUCTIONS
from scripts import services
from tests.support.deployment import settings_of
from tests.support.pictures import DISC, SCENE, block, encoded
from tests.support.released import RELEASED_CONFIG, RELEASED_INSTRUCTIONS
from tests.support.requests import CONFIG, IMAGE, brush, entry, view, with_labels_tag
from tests.support.studio import TOKEN, connect

pytestmark = pytest.mark.slow


def failures(done):
    return {finding["check"]: finding["detail"] for finding in json.loads(done.stdout) if finding["state"] == "failed"}


def test_connect_twice_leaves_one_backend_and_the_projects_own_instructions(studio, deployment):
    project = studio.create_project(CONFIG, expert_instruction="Cats only.")
    assert connect(deployment, project) == connect(deployment, project) == project

    (backend,) = studio.call("GET", "/api/ml/", params={"project": project})
    (webhook,) = studio.call("GET", "/api/webhooks/", params={"project": project})
    assert list(webhook["headers"]) == ["X-Clickmask-Token"]
    assert (backend["is_interactive"], backend["state"]) == (True, "CO")
    stored = studio.call("GET", f"/api/projects/{project}/")
    assert (stored["label_config"], stored["expert_instruction"]) == (CONFIG, "Cats only.")


def test_another_backend_is_left_alone_until_it_is_replaced_and_then_its_address_is_kept(studio, deployment, site):
    project = studio.create_project(CONFIG)
    site.otherwise = lambda _: (200, {"model_version": "1"}, {})
    studio.call("POST", "/api/ml/", json={"project": project, "url": site.url, "title": "Theirs"})
    assert "not connected to clickmask" in deployment.run("prelabel", project).stderr
    assert "--replace" in deployment.run("connect", project).stderr

    elsewhere = f"{site.url}/proxy"
    connect(deployment, project, "--replace", "--backend-url", elsewhere)
    connect(deployment, project)
    assert [(it["title"], it["url"]) for it in studio.call("GET", f"/api/ml/?project={project}")] == [
        ("Theirs", elsewhere)
    ]


def test_connect_fills_an_empty_project_and_keeps_labels_as_text(studio, deployment):
    label = 'Salt & "pepper" <b>é</b>'
    project = connect(deployment, studio.create_project(), "--label", label)

    stored = studio.call("GET", f"/api/projects/{project}/")
    assert parse_config(stored["label_config"]).controls["label"].labels == (label,)
    assert "Auto-Annotation" in stored["expert_instruction"]


def test_connect_refuses_a_config_without_a_control_for_masks(studio, deployment):
    choices = '<Choices name="kind" toName="image"><Choice value="Cat"/></Choices>'
    done = deployment.run("connect", studio.create_project(view(IMAGE, choices)))
    assert (done.returncode, "no Image with a control for masks" in done.stderr) == (1, True)


def test_connect_repairs_a_project_of_release_0_1_and_keeps_its_annotations(studio, deployment):
    project = studio.create_project(RELEASED_CONFIG, expert_instruction=RELEASED_INSTRUCTIONS)
    task = studio.upload(project, encoded(SCENE))["id"]
    leftover = entry("leftover", "keypoint", "exclude", {"x": 1, "y": 1, "width": 0.3})
    result = [*with_labels_tag(brush("a", DISC)), leftover]
    studio.call("POST", f"/api/tasks/{task}/annotations/", json={"result": result})
    assert "wrong tool" in failures(deployment.run("doctor", project, "--json"))[f"Project {project}, labeling config"]

    assert '-  <KeyPoint name="exclude"' in deployment.run("connect", project).stdout
    stored = studio.call("GET", f"/api/projects/{project}/")
    assert [it.name for it in parse_config(stored["label_config"]).list_prompt_controls("image")] == ["point", "box"]
    assert stored["expert_instruction"].split() == INSTRUCTIONS.split()
    assert studio.export(project).json()[0]["annotations"][0]["result"] == result
    assert "Changed" not in deployment.run("connect", project).stdout


def test_annotations_created_from_predictions_are_counted(studio, deployment):
    project = connect(deployment, "--label=Cat")
    result = with_labels_tag(brush("a", DISC, meta={"model_version": "a model", "prompts": []}))
    tasks = [{"data": {"image": "/data/upload/1/a.png"}, "predictions": [{"result": result, "model_version": "v"}]}] * 2
    studio.call("POST", f"/api/projects/{project}/import", json=tasks)
    selection = {"selectedItems": {"all": True, "excluded": []}, "model_version": "v"}
    studio.call("POST", f"/api/dm/actions?id=predictions_to_annotations&project={project}", json=selection)

    counter = rf'accepted_masks_total{{project="{project}\.\d+"}} 2\.0'
    services.wait_until(lambda: re.search(counter, deployment.metrics()), deployment.child, 30)
    assert "annotation: Input should be" not in deployment.log.read_text()


def test_a_failed_connect_leaves_no_project(studio, deployment):
    before = studio.call("GET", "/api/projects/")["count"]
    done = deployment.run("connect", "--backend-url", f"http://127.0.0.1:{services.free_port()}")
    assert "--backend-url" in done.stderr
    assert studio.call("GET", "/api/projects/")["count"] == before


def test_an_import_is_embedded_and_labeled_tasks_are_left_out(studio, deployment):
    project, before = connect(deployment), deployment.encoder_runs()
    first = studio.upload(project, encoded(SCENE.rotate(180)))
    services.wait_until(lambda: deployment.encoder_runs() > before, deployment.child, 60)

    studio.upload(project, encoded(SCENE.rotate(180)))
    studio.call("POST", f"/api/tasks/{first['id']}/annotations/", json={"result": [brush("a", DISC)]})
    assert deployment.run("embed", project).stdout == "1 of 1 images are embedded.\n"


def test_doctor_passes_a_working_project(studio, deployment):
    project = connect(deployment)
    task, covering = studio.upload(project, encoded(SCENE))["id"], with_labels_tag(brush("a", block(0, 0, 320, 240)))
    for kind in ("annotations/", "drafts"):
        studio.call("POST", f"/api/tasks/{task}/{kind}", json={"result": covering})
    done = deployment.run("doctor", project)
    assert f"No draft for a click on task {task}:" not in deployment.log.read_text()
    assert done.returncode == 0, done.stdout
    assert "a mask came back through Label Studio" in done.stdout


def test_doctor_names_each_mend(studio, deployment):
    project = studio.create_project(CONFIG)
    studio.call("POST", f"/api/projects/{project}/import", json=[{"image": "/data/upload/1/gone.png"}])

    found = failures(deployment.run("doctor", project, "--json"))
    assert f"Run `clickmask connect {project}`" in found[f"Project {project}, connection"]
    assert "gone.png" in found[f"Project {project}, image"]

    found = failures(deployment.run("doctor", "--json", LABEL_STUDIO_API_KEY="wrong", BASIC_AUTH_PASS="wrong"))
    assert "LABEL_STUDIO_API_KEY" in found["Label Studio"]
    assert "BASIC_AUTH_PASS" in found["Backend"]


@pytest.mark.parametrize("kind", ["legacy", "personal"])
def test_uploads_and_local_files_are_fetched_with_either_token(kind, studio, local_files):
    project, content = studio.create_project(CONFIG), encoded(SCENE)
    upload = studio.upload(project, content)
    (folder := local_files / kind).mkdir()
    (folder / "a b.png").write_bytes(content)
    studio.call("POST", "/api/storages/localfiles/", json={"project": project, "path": str(folder)})

    token = TOKEN if kind == "legacy" else studio.call("POST", "/api/token/")["token"]
    fetcher = ImageFetcher(settings_of(LABEL_STUDIO_URL=studio.url, LABEL_STUDIO_API_KEY=token))
    for url in (upload["data"]["image"], f"/data/local-files/?d={kind}/a%20b.png"):
        assert fetcher.fetch(ImageSource("1.1", upload["id"], url)) == content


def test_cloud_storage_is_fetched_through_label_studio(studio, site):
    """Label Studio signs a URL for its S3 storage, which here is a web server on loopback."""
    project, content = studio.create_project(CONFIG), encoded(SCENE)
    site.serve("/bucket", b"<ListBucketResult><KeyCount>1</KeyCount></ListBucketResult>")
    site.serve("/bucket/cats/a.png", content)
    keys = {"aws_access_key_id": "id", "aws_secret_access_key": "secret", "region_name": "us-east-1"}
    storage = {
        "project": project,
        "bucket": "bucket",
        "prefix": "cats",
        "s3_endpoint": site.url,
        "presign": True,
    }
    studio.call("POST", "/api/storages/s3/", json=storage | keys)
    studio.call("POST", f"/api/projects/{project}/import", json=[{"image": "s3://bucket/cats/a.png"}])

    fetcher = ImageFetcher(settings_of(LABEL_STUDIO_URL=studio.url, LABEL_STUDIO_API_KEY=TOKEN))
    assert fetcher.fetch(ImageSource("1.1", studio.tasks(project)[0]["id"], "s3://bucket/cats/a.png")) == content
    assert "Signature" in site.requests[-1].path
    assert "Authorization" not in site.requests[-1].headers

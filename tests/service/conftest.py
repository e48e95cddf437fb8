"""One deployment for the tests in this folder. A small web server stands where Label Studio keeps images."""

import tempfile
from pathlib import Path

import pytest

from clickmask.processes import start_private_redis
from tests.support.deployment import deployed
from tests.support.pictures import OTHER_SCENE, SCENE, encoded
from tests.support.site import running_site


@pytest.fixture(scope="session")
def uploads():
    with running_site() as site:
        site.serve("/data/upload/1/scene.png", encoded(SCENE))
        site.serve("/data/upload/1/other.png", encoded(OTHER_SCENE))
        yield site


@pytest.fixture(scope="session")
def upload_settings(uploads):
    return {"LABEL_STUDIO_URL": uploads.url, "LABEL_STUDIO_API_KEY": "a-secret-token"}


@pytest.fixture(scope="session")
def backend(upload_settings, tmp_path_factory):
    with tempfile.TemporaryDirectory() as directory:
        redis, url = start_private_redis(Path(directory))
        with deployed(tmp_path_factory.mktemp("backend"), upload_settings | {"REDIS_URL": url}) as deployment:
            yield deployment
        redis.stop()

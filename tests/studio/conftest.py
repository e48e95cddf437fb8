"""One real Label Studio, one deployment and one browser for the tests in this folder."""

import pytest

from scripts import services
from tests.support.deployment import deployed
from tests.support.editor import Editor, chromium
from tests.support.studio import PASSWORD, TOKEN, Studio


@pytest.fixture(scope="session")
def local_files(tmp_path_factory):
    return tmp_path_factory.mktemp("local-files")


@pytest.fixture(scope="session")
def studio(tmp_path_factory, local_files):
    env = {"LOCAL_FILES_SERVING_ENABLED": "true", "LOCAL_FILES_DOCUMENT_ROOT": str(local_files)}
    folder = tmp_path_factory.mktemp("label-studio")
    with services.label_studio(folder, services.free_port(), PASSWORD, TOKEN, **env) as url:
        yield Studio(url)


@pytest.fixture(scope="session")
def deployment(studio, weights_dir, tmp_path_factory):
    settings = {"LABEL_STUDIO_URL": studio.url, "LABEL_STUDIO_API_KEY": TOKEN}
    settings |= {"CLICKMASK_TRAINING_STEPS": "70", "CLICKMASK_WEIGHTS_DIR": str(weights_dir)}
    with deployed(tmp_path_factory.mktemp("deployment"), settings) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def editor(browser, studio):
    return Editor(browser, studio.url)

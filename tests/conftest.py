import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings as hypothesis_settings
from redis import Redis

from clickmask.processes import start_private_redis
from scripts import services
from tests.support.site import running_site

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis_settings.register_profile("long", deadline=None, max_examples=20_000, database=None)
hypothesis_settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))

WEIGHTS = services.ROOT / "model_weights"


@pytest.fixture(autouse=True)
def _no_settings_of_the_developer(monkeypatch, tmp_path):
    for name in os.environ.keys() - services.clean_env({}).keys():
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def site():
    with running_site() as site:
        yield site


@pytest.fixture
def private_redis():
    # pytest's own folders have names too long for a socket.
    with tempfile.TemporaryDirectory() as folder:
        child, url = start_private_redis(Path(folder))
        yield child, url
        child.stop()


@pytest.fixture
def redis(private_redis):
    return Redis.from_url(private_redis[1])


@pytest.fixture(scope="session")
def checkpoint():
    from clickmask.models.checkpoint import open_checkpoint

    return open_checkpoint("facebook/sam2.1-hiera-tiny", WEIGHTS)


@pytest.fixture(scope="session")
def hardware():
    import torch

    from clickmask.models.device import Hardware
    from clickmask.models.runtime import tune_process

    tune_process()
    return Hardware(torch.device("cpu"), torch.float32)


@pytest.fixture(scope="session")
def encoder(checkpoint, hardware):
    from clickmask.models.encoders import ImageEncoder

    return ImageEncoder(checkpoint, hardware)


@pytest.fixture(scope="session")
def decoder(checkpoint, hardware):
    from clickmask.models.decoder import MaskDecoder

    return MaskDecoder.load(checkpoint, hardware)


@pytest.fixture(scope="session")
def weights_dir(tmp_path_factory):
    """Shares the checkout's downloads, but not its projects."""
    (WEIGHTS / "hub").mkdir(exist_ok=True)
    folder = tmp_path_factory.mktemp("weights")
    (folder / "hub").symlink_to(WEIGHTS / "hub")
    return folder


def pytest_configure(config):
    if "PYTEST_XDIST_WORKER" in os.environ:
        # Threads that share a core only wait for each other.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        # Workers lower their own priority, and would starve beside the other lanes.
        os.nice(19)


def lane_of(item):
    """Tests that share running services stay together."""
    folder, fixtures = item.path.parent.name, item.fixturenames
    if folder == "studio":
        return "training" if item.get_closest_marker("trains") else folder
    return folder if folder == "faults" or "backend" in fixtures else f"{folder}-{item.path.stem}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The longest lanes start first, and the short ones fill up the end."""
    order = ["training", "studio", "faults", "service", "models", "unit"]
    items.sort(key=lambda it: order.index(lane_of(it).partition("-")[0]))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(lane_of(item)))

"""One cluster for the tests in this folder. Each test leaves it working, and runs under a stream of clicks."""

from functools import partial

import pytest

from tests.support.cluster import running_cluster, timed


@pytest.fixture(scope="package")
def quiet_cluster(tmp_path_factory, weights_dir):
    with running_cluster(tmp_path_factory.mktemp("cluster"), weights_dir) as cluster:
        yield cluster


@pytest.fixture
def cluster(quiet_cluster):
    with quiet_cluster.clicking():
        yield quiet_cluster


@pytest.fixture
def recovery(record_property):
    return partial(timed, record_property)

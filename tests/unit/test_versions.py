import errno
import os

import pytest

from clickmask.errors import ClickmaskError, InputError
from clickmask.store.runs import Run, Runs
from clickmask.store.versions import Version, Versions
from clickmask.training.options import TrainingOptions

VERSION = Version(
    run="1",
    base_model="m",
    base_digest="d",
    labels=[],
    options=TrainingOptions(),
    trained_on=[],
    held_out=[],
    figures={},
)


@pytest.fixture
def versions(tmp_path):
    versions = Versions(tmp_path, "3.1700000000")
    versions.add(VERSION, b"first", beaten=0)
    return versions


def served(versions):
    return versions.weights(versions.get(versions.state().in_service))


def test_promote_pin_roll_back_and_delete(versions):
    assert versions.add(VERSION, b"second", beaten=1).in_service == 2
    versions.pin(1)
    assert versions.add(VERSION, b"third", beaten=1).in_service == 1
    versions.unpin()
    assert versions.add(VERSION, b"beat one that is gone", beaten=2).in_service == 1
    with pytest.raises(InputError, match="in service"):
        versions.delete(1)
    versions.roll_back()
    assert served(versions) == b"second"
    versions.delete(1)
    versions.delete(4)
    versions.roll_back()
    assert (versions.state().in_service, versions.state().versions) == (0, [2, 3])
    assert versions.add(VERSION, b"fifth", beaten=0).in_service == 5


@pytest.mark.parametrize("failing_call", range(6))
def test_a_full_disk_at_any_moment_leaves_a_whole_version(versions, monkeypatch, failing_call):
    calls = iter(range(100))

    def sync(_):
        if next(calls) == failing_call:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(ClickmaskError, match="No space left"):
        versions.add(VERSION, b"second", beaten=1)
    assert served(versions) == (b"first" if failing_call < 5 else b"second")
    assert not list(versions.folder.rglob("*.partial"))


def test_damage_and_newer_formats_are_named(versions):
    (versions.folder / "versions/1.safetensors").write_bytes(b"firs")
    with pytest.raises(ClickmaskError, match="damaged"):
        served(versions)
    (versions.folder / "state.json").write_text('{"format": 2}')
    with pytest.raises(ClickmaskError, match="newer release"):
        versions.state()


@pytest.mark.parametrize("project", ["3.1800000000", "4.1700000000", "../projects/3.1700000000", ".."])
def test_another_project_inherits_nothing(versions, tmp_path, project):
    other = Versions(tmp_path, project)
    assert other.state().in_service == 0
    assert other.folder.resolve().parent == tmp_path / "projects"


def test_requests_coalesce_until_the_run_is_over(redis, tmp_path):
    runs = Runs(redis, tmp_path, "3.1")
    first = runs.start(Run(project="3.1"))
    assert runs.start(Run(project="3.1")).id == first.id
    runs.cancel(first)
    redis.flushall()
    assert runs.get(first.id).state == "cancelled"
    assert runs.start(Run(project="3.1")).id != first.id


def test_a_run_whose_job_was_lost_stops_blocking_the_project(redis, tmp_path):
    runs = Runs(redis, tmp_path, "3.1")
    runs.start(Run(id="20200101-000000-0000", project="3.1"))
    assert runs.active()
    assert redis.ttl("clickmask:active-run:3.1") > 3600
    redis.delete(*redis.keys("rq:*"))
    runs.active()
    assert 0 < redis.ttl("clickmask:active-run:3.1") <= 15

"""What release 0.1.0 stored loads whole. That release wrote the files in golden/format_1: never regenerate them."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

from clickmask.labelstudio.regions import read_regions
from clickmask.models.decoder import MaskDecoder
from clickmask.models.family import Family
from clickmask.prompts import Box, Point
from clickmask.store.effort import read_effort
from clickmask.store.files import read_record
from clickmask.store.prelabels import Prelabels
from clickmask.store.runs import Runs
from clickmask.store.versions import Versions
from clickmask.training.options import Kind
from clickmask_worker.prelabelers import load_prelabeler
from clickmask_worker.train import StoredLedger
from tests.support.pictures import BODY, DISC, HEAD, SIZE

GOLDEN_DIRECTORY = Path(__file__).parent.parent / "golden/format_1"
PROJECT = "3.1700000000"
VERSION_DIRECTORIES = {Kind.CLICKS: "", Kind.PRELABELS: "prelabels"}


def read_json(path):
    return json.loads(path.read_bytes())


def generate_tensors(kind):
    """Return seeded tensors with the stored names, dtypes and shapes."""
    generator, layout = torch.Generator().manual_seed(0), read_json(GOLDEN_DIRECTORY / f"{kind}-tensors.json")
    return {
        name: torch.rand(shape, generator=generator).to(getattr(torch, dtype))
        for name, (dtype, shape) in layout.items()
    }


@pytest.fixture
def project_directory(tmp_path):
    """A copy of the golden project in the weights directory `tmp_path`, with generated weights."""
    directory = shutil.copytree(GOLDEN_DIRECTORY / "projects" / PROJECT, tmp_path / "projects" / PROJECT)
    for kind, name in VERSION_DIRECTORIES.items():
        record_path, weights = directory / name / "versions/1.json", safetensors.torch.save(generate_tensors(kind))
        record_path.with_suffix(".safetensors").write_bytes(weights)
        record = read_json(record_path) | {"weights_digest": hashlib.sha256(weights).hexdigest()}
        record_path.write_text(json.dumps(record))
    return directory


def test_every_field_of_every_record_loads(project_directory, tmp_path, redis):
    records = {
        "effort.json": read_effort(project_directory),
        "prelabels/switch.json": Prelabels(redis, tmp_path, PROJECT).switch(),
        **{f"runs/{run.id}.json": run for run in Runs(redis, tmp_path, PROJECT).finished(10)},
    }
    for kind, name in VERSION_DIRECTORIES.items():
        versions = Versions(tmp_path, PROJECT, kind)
        records[Path(name, "state.json")] = versions.state()
        records[Path(name, "versions/1.json")] = versions.served(None)
        records[Path(name, "holdout.json")] = read_record(versions.folder / "holdout.json", StoredLedger)

    loaded = {
        project_directory / name: record.model_dump(mode="json", by_alias=True) for name, record in records.items()
    }
    assert loaded == {path: read_json(path) for path in project_directory.rglob("*.json")}


def test_each_run_keeps_its_report(project_directory, tmp_path, redis):
    runs = Runs(redis, tmp_path, PROJECT)
    assert {runs.report_file(run.id) for run in runs.finished(10)} == set(project_directory.rglob("*.html"))


@pytest.mark.usefixtures("project_directory")
@pytest.mark.parametrize("kind", Kind)
def test_every_tensor_loads(tmp_path, kind):
    versions, decoder = Versions(tmp_path, PROJECT, kind), MaskDecoder(Family.SAM2, [])._placed(torch.device("cpu"))
    version = versions.served(None)
    if kind is Kind.CLICKS:
        network = decoder.with_weights(versions.weights(version), version.labels)
    else:
        network = load_prelabeler(versions, version, decoder).network
    torch.testing.assert_close(safetensors.torch.load(network.to_bytes()), generate_tensors(kind), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "mask", "prompts", "is_models_outline"),
    [
        ("clicked", BODY, {"box": Box(184, 48, 272, 192), "point": Point(240, 72, positive=False)}, True),
        ("relabeled_prelabel", DISC, {}, True),
        ("bitmask", HEAD, {"head": Point(240, 72)}, True),
        ("brushed_then_trimmed", HEAD, {"first": Point(240, 144), "trim": Point(240, 168, positive=False)}, False),
    ],
)
def test_a_regions_meta_loads(name, mask, prompts, is_models_outline):
    (region,) = read_regions(read_json(GOLDEN_DIRECTORY / "regions.json")[name])
    assert (region.labels, region.mask(SIZE).iou(mask) > 0.97) == (("Cat",), True)
    assert (region.prompt_ids, region.read_prompts(SIZE)) == (set(prompts), list(prompts.values()))
    assert (region.is_models_outline(SIZE), region.is_hand_drawn) == (is_models_outline, False)

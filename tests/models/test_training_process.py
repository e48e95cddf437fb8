"""The training process, run in the test's own process on mocked downloads."""

from types import SimpleNamespace

import pytest

from clickmask.evaluation.report import Page
from clickmask.prelabeling.marks import Marks
from clickmask.segmentation.simulation import Truth
from clickmask.store.files import read_record, write_record
from clickmask.store.runs import Run
from clickmask.store.versions import Versions
from clickmask.training.options import Kind, TrainingOptions
from clickmask.training.outcome import Outcome
from clickmask_worker.train import StoredLedger, Training
from tests.support.deployment import settings_of
from tests.support.pictures import DISC, SCENE


class TrainingStartedError(Exception):
    pass


def raise_training_started(*_):
    raise TrainingStartedError


@pytest.fixture
def run_training(private_redis, tmp_path, checkpoint, monkeypatch):
    """Returns a function that runs on 4 training and 8 held-out images, and returns the run and the ledger."""
    monkeypatch.setattr("clickmask_worker.train.open_checkpoint", lambda *_: checkpoint)
    monkeypatch.setattr("clickmask_worker.train.fine_tune", raise_training_started)
    monkeypatch.setattr("clickmask.prelabeling.run.Student.learn", raise_training_started)
    settings = settings_of(REDIS_URL=private_redis[1], CLICKMASK_WEIGHTS_DIR=tmp_path, CLICKMASK_DEVICE="cpu")

    def run_training(kind, loss_count, marks):
        fields = {"areas": [], "load": None, "load_marks": lambda: (SCENE, marks)}
        images = [SimpleNamespace(task=task, record=SimpleNamespace(digest=str(task)), **fields) for task in range(12)]
        monkeypatch.setattr("clickmask_worker.train.read_images", lambda *_: (images[8:], images[:8]))
        ledger_file = Versions(tmp_path, "1.1", kind).folder / "holdout.json"
        write_record(ledger_file, StoredLedger(lost_on=[list("01234567")] * loss_count))
        Training(settings, tmp_path / "run.json", Run(project="1.1", options=TrainingOptions(kind=kind))).run()
        return read_record(tmp_path / "run.json", Run), read_record(ledger_file, StoredLedger)

    return run_training


@pytest.mark.parametrize(
    ("kind", "marks", "loss_count"),
    [
        (Kind.CLICKS, Marks([Truth(DISC)]), 3),
        (Kind.PRELABELS, Marks([Truth(DISC)]), 2),  # Manual masks give it two comparisons.
        (Kind.PRELABELS, Marks([Truth(DISC, weight=0.2)]), 3),
        (Kind.PRELABELS, Marks(strokes=[Truth(DISC)]), 3),
    ],
)
def test_a_hopeless_run_fails_before_training_and_counts_no_loss(run_training, kind, marks, loss_count):
    with pytest.raises(TrainingStartedError):
        run_training(kind, loss_count - 1, marks)
    run, ledger = run_training(kind, loss_count, marks)
    assert (run.state, len(ledger.lost_on)) == ("failed", loss_count)
    assert "annotate 15 more" in run.message


@pytest.mark.parametrize(("is_better", "expected"), [(True, ("promoted", 1, 0)), (False, ("rejected", None, 1))])
def test_the_decision_of_the_gate_is_recorded(run_training, monkeypatch, is_better, expected):
    outcome = Outcome(b"weights", [], TrainingOptions(), is_better, "A reason.", {}, Page())
    monkeypatch.setattr("clickmask_worker.train.fine_tune", lambda *_: outcome)
    run, ledger = run_training(Kind.CLICKS, 0, Marks())
    assert (run.state, run.version, len(ledger.lost_on)) == expected

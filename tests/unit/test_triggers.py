"""When a submit starts a training run."""

import pytest

from clickmask.labelstudio.messages import ProjectInfo
from clickmask.store.runs import Run, Runs
from clickmask_backend.triggers import Triggers
from tests.support.deployment import settings_of

PROJECT = ProjectInfo(id=1, created_at="2023-11-14T22:13:20Z", min_annotations_to_start_training=1)


@pytest.fixture
def runs(redis, tmp_path):
    return Runs(redis, tmp_path, PROJECT.key)


@pytest.fixture
def triggers(redis, tmp_path):
    triggers = Triggers(settings_of(CLICKMASK_WEIGHTS_DIR=tmp_path), redis)
    triggers.note_annotation_event(PROJECT)
    return triggers


def submit_task(triggers, task_count):
    counts = {"num_tasks_with_annotations": task_count, "total_annotations_number": task_count}
    triggers.start_if_due(PROJECT.model_copy(update=counts))


def finish_run(runs, run, state):
    """Run IDs have a resolution of one second, so the record gets one that sorts by its task count."""
    finished = run.model_copy(update={"id": f"{run.annotated_tasks:04}", "state": state})
    runs.publish(finished)
    runs.finish(finished)


@pytest.mark.parametrize(
    ("states", "expected_task_counts"),
    [
        (["promoted", "rejected", "kept", "promoted"], [12, 22, 32, 42]),
        (["failed", "promoted", "cancelled", "rejected", "promoted"], [12, 13, 23, 24, 34]),
        (["failed"] * 7, [12, 13, 15, 19, 27, 37, 47]),
    ],
)
def test_unsuccessful_runs_are_retried_with_exponential_backoff(triggers, runs, states, expected_task_counts):
    task_counts = []
    for task_count in range(1, expected_task_counts[-1] + 1):
        submit_task(triggers, task_count)
        if run := runs.active():
            finish_run(runs, run, states[len(task_counts)])
            task_counts.append(task_count)
    assert task_counts == expected_task_counts


def test_manual_runs_that_failed_early_do_not_delay_the_next_run(triggers, runs):
    for task_count, state in [(12, "promoted"), *((count, "failed") for count in range(15, 22))]:
        finish_run(runs, Run(project=PROJECT.key, annotated_tasks=task_count), state)
    submit_task(triggers, 21)
    assert runs.active() is None
    submit_task(triggers, 22)
    assert runs.active().annotated_tasks == 22


def test_a_submit_during_a_run_does_not_restart_it_after_a_cancel(triggers, runs, monkeypatch):
    submit_task(triggers, 12)
    monkeypatch.setattr(triggers, "_is_button", lambda _: runs.cancel(runs.active()))  # It can take seconds.
    submit_task(triggers, 13)
    assert runs.active() is None

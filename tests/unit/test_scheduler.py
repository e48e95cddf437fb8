from concurrent.futures import Future

import pytest

from clickmask.images.source import ImageSource
from clickmask.store.queues import EmbedJob, Jobs, Urgency
from clickmask_worker.scheduler import Scheduler

FIRST, SECOND = (EmbedJob(source=ImageSource("1.1", task, f"/data/{task}.png")) for task in (1, 2))


@pytest.fixture
def jobs(redis):
    return Jobs(redis)


def test_a_job_whose_download_ends_does_not_wait_for_a_later_one_that_stalls(jobs):
    downloads, finished = {FIRST: Future(), SECOND: Future()}, []

    def create_steps(job):
        if job == SECOND:
            downloads[FIRST].set_result(None)
        yield downloads[job]
        finished.append(job)
        if job == FIRST:  # The second download ends only after the first job.
            downloads[SECOND].set_result(None)

    scheduler = Scheduler(jobs, create_steps)
    jobs.submit(SECOND, Urgency.WAITING)
    scheduler.start_job(FIRST, Urgency.WAITING)
    scheduler.finish_suspended_jobs()
    assert finished == [FIRST, SECOND]


def test_running_work_continues_past_a_stalled_urgent_job_and_yields_once_it_is_ready(jobs):
    download, finished = Future(), []

    def create_steps(job):
        yield download
        finished.append(job)

    scheduler = Scheduler(jobs, create_steps)
    jobs.submit(FIRST, Urgency.WAITING)
    with scheduler.mark_running("bulk work", Urgency.BULK):
        scheduler.run_more_urgent_jobs()
        assert (finished, scheduler.start_job(FIRST, Urgency.PREFETCH)) == ([], None)
        download.set_result(None)
        scheduler.run_more_urgent_jobs()
    assert finished == [FIRST]

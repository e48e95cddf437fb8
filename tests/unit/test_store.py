import pytest
from redis import Redis
from rq import Queue, SimpleWorker
from rq.job import Callback
from rq.serializers import JSONSerializer

from clickmask.errors import UpstreamError
from clickmask.images.source import ImageSource
from clickmask.memory import MemoryCache
from clickmask.store.embeddings import EmbeddingStore
from clickmask.store.prelabels import Prelabels
from clickmask.store.queues import EmbedJob, Jobs, Urgency
from clickmask_worker.jobs import job_class_for

JOB = EmbedJob(source=ImageSource("1.1", 1, "/data/a.png?signature=secret"))


def test_a_task_is_queued_for_pre_labels_once_until_a_worker_has_had_it(redis, tmp_path):
    prelabels = Prelabels(redis, tmp_path, "1.1")
    assert prelabels.mark_queued([1, 2], delivers=True) == [True, True]
    prelabels.unmark_queued(1, delivers=True)
    assert prelabels.mark_queued([1, 2, 3], delivers=True) == [True, False, True]
    assert prelabels.mark_queued([2], delivers=False) == [True], "a labeler does not wait for the backlog"


def test_redis_keeps_its_budget_and_what_is_in_use(redis):
    store = EmbeddingStore(redis, budget_bytes=320)
    redis.set("somebody else's", "x" * 1000)
    for key in "abc":
        store.put(key, bytes(100))
    store.mark_used("a")
    store.mark_used("never stored")
    store.put("d", bytes(100))
    store.put("d", bytes(100))
    assert [key for key in "abcd" if store.has(key)] == ["a", "c", "d"]
    assert redis.exists("somebody else's")


def test_memory_keeps_its_budget_and_what_is_in_use():
    cache = MemoryCache(budget_bytes=2, size_of=len)
    cache.put("a", b"a")
    cache.put("b", b"b")
    cache.get("a")
    cache.put("c", b"c")
    assert cache.put("too large", b"123") == b"123"
    assert [key for key in ("a", "b", "c", "too large") if cache.get(key)] == ["a", "c"]


def test_only_one_worker_gets_a_claim_and_none_once_it_is_stored(redis):
    store = EmbeddingStore(redis, budget_bytes=300)
    with store.claim("a") as first, store.claim("a") as second:
        assert (first, second) == (True, False)
    with store.claim("a") as after_a_failure:
        assert after_a_failure
        store.put("a", b"done")
    with store.claim("a") as late:
        assert not late


def test_a_queued_prefetch_does_not_hold_back_a_waiting_labeler(redis):
    jobs = Jobs(redis)
    for urgency in (Urgency.PREFETCH, Urgency.WAITING, Urgency.WAITING):
        jobs.submit(JOB, urgency)
    assert [queue.count for queue in jobs.queues.values()] == [1, 1, 0]
    assert "secret" not in jobs.queues[Urgency.WAITING].jobs[0].description


def test_a_failure_reaches_the_waiter_with_its_status(redis):
    Jobs(redis).fail(JOB, UpstreamError("It is down."))
    with pytest.raises(UpstreamError, match="It is down"):
        raise Jobs(redis).failure(JOB)


def test_a_worker_runs_only_our_functions(redis, tmp_path):
    queue, seen = Queue("test", redis, serializer=JSONSerializer), []
    queue.enqueue_call("os.mkdir", args=[str(tmp_path / "made")])
    queue.enqueue_call("ours", args=[1], on_success=Callback("builtins.slice"))
    job_class = job_class_for({"ours": seen.append})
    assert job_class.fetch(queue.job_ids[1], redis, JSONSerializer).success_callback is None
    worker = SimpleWorker(["test"], connection=redis, serializer=JSONSerializer, job_class=job_class)
    worker.subscribe = lambda: None  # Stopping its listener can take a minute.
    worker.work(burst=True)
    assert seen == [1]
    assert not (tmp_path / "made").exists()


def test_bulk_work_evicts_nothing_in_use_and_is_the_first_to_go(redis):
    store = EmbeddingStore(redis, budget_bytes=220)
    store.put("clicked", bytes(100))
    assert [store.put(key, bytes(100), is_bulk=True) for key in ("fits", "does not")] == [True, False]
    store.put("waited for", bytes(100))
    assert [key for key in ("clicked", "fits", "does not", "waited for") if store.has(key)] == ["clicked", "waited for"]


def test_a_damaged_entry_counts_as_missing(redis):
    store = EmbeddingStore(redis, budget_bytes=300)
    store.put("a", b"an embedding")
    assert store.get("a") == b"an embedding"
    redis.setrange("clickmask:embedding:a", 3, "E")
    assert (store.get("a"), store.has("a")) == (None, False)


def test_embeddings_and_jobs_are_stored_when_the_acl_denies_info(private_redis, redis):
    redis.execute_command("ACL", "SETUSER", "restricted", "on", ">password", "~*", "&*", "+@all", "-@dangerous")
    restricted = Redis.from_url(private_redis[1], username="restricted", password="password")
    store, jobs = EmbeddingStore(restricted, budget_bytes=300), Jobs(restricted)
    assert store.put("a", b"an embedding")
    assert (store.get("a"), store.room()) == (b"an embedding", 300)
    jobs.submit(JOB, Urgency.WAITING)
    assert jobs.queues[Urgency.WAITING].count == 1

"""A non-finite embedding never reaches the cache."""

import math

import pytest
import torch

from clickmask.errors import SettingsError
from clickmask.images.source import ImageSource
from clickmask.models.embedding import Embedding, packed_to_bytes
from clickmask.store.embeddings import EmbeddingStore
from clickmask.store.queues import BulkJob, EmbedJob, Jobs, Urgency
from clickmask.store.status import WorkerState
from clickmask_worker.embed import Embedder
from tests.support.deployment import settings_of
from tests.support.pictures import SCENE, encoded


def create_embedding(level, value):
    tensors = torch.ones(3, 1, 8, 4, dtype=torch.float16)
    tensors[level, 0, 5, 2] = value
    return Embedding(*tensors)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("level", range(3))
def test_one_non_finite_value_prevents_serialization(level, value):
    with pytest.raises(SettingsError, match="NaN or infinite"):
        packed_to_bytes(create_embedding(level, value).packed())


def test_the_largest_float16_value_is_serialized(hardware):
    embedding = create_embedding(0, torch.finfo(torch.float16).max)
    restored = Embedding.from_bytes(packed_to_bytes(embedding.packed()), hardware)
    torch.testing.assert_close(restored.tokens, embedding.tokens.float())


@pytest.mark.parametrize("is_bulk", [False, True])
def test_an_overflowing_encoder_fails_the_job_and_caches_nothing(
    encoder, private_redis, redis, site, monkeypatch, is_bulk
):
    monkeypatch.setattr(encoder, "exact", lambda *_: create_embedding(0, math.inf))
    monkeypatch.setattr(encoder, "between_blocks", lambda _: None)  # The session's encoder must keep no hooks.
    settings = settings_of(REDIS_URL=private_redis[1], LABEL_STUDIO_URL=site.url, LABEL_STUDIO_API_KEY="a-secret-token")
    embedder = Embedder(settings, encoder, WorkerState(name="w", model="m"))
    job = EmbedJob(source=ImageSource("1.1", 1, site.serve("/data/a.png", encoded(SCENE))))
    if is_bulk:
        embedder.run_bulk(BulkJob(sources=[job.source]))
    else:
        embedder.scheduler.start_job(job, Urgency.WAITING)
        embedder.scheduler.finish_suspended_jobs()
    assert EmbeddingStore(redis, 2**26).bytes_used() == 0
    assert "NaN or infinite" in str(Jobs(redis).failure(job))

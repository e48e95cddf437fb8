"""The ID of a deployment, which is the set of processes that share one Redis database."""

import uuid
from typing import cast

from pydantic import BaseModel
from redis import Redis

from clickmask.store.connection import redis_key

_ID_KEY = redis_key("deployment-id")


class Deployment(BaseModel):
    """The response to GET /deployment."""

    id: str


def get_deployment(redis: Redis) -> Deployment:
    """Return the deployment's random ID, creating it on first use."""
    redis.set(_ID_KEY, uuid.uuid4().hex, nx=True)
    return Deployment(id=cast(bytes, redis.get(_ID_KEY)).decode())

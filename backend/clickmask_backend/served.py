"""Which model answers a project's clicks. Every request looks, so a promotion needs no restart."""

import logging
from collections.abc import Callable
from functools import partial

from clickmask.errors import ClickmaskError
from clickmask.memory import MemoryCache
from clickmask.models.runtime import on_torch_thread
from clickmask.segmentation.segmenter import Segmenter
from clickmask.settings import Settings
from clickmask.store.versions import Versions, version_name
from clickmask.training.options import Kind
from clickmask_backend.model import Model, ModelLoader

log = logging.getLogger(__name__)

_MAX_LOADED = 32


class ServedModels:
    """The base model steps in for a version that cannot be used, and `on_problem` hears why."""

    def __init__(self, settings: Settings, loader: ModelLoader, on_problem: Callable[[str, str], None]) -> None:
        self._weights_dir = settings.weights_dir
        self._loader = loader
        self._on_problem = on_problem
        self._loaded = MemoryCache[Segmenter](_MAX_LOADED, lambda _: 1)

    def name(self, project: str, kind: Kind = Kind.CLICKS) -> str:
        """Does not wait for the model, and reads no weights."""
        version = Versions(self._weights_dir, project, kind).served(self._loader.digest, verifies_weights=False)
        return version_name(self._loader.name, version, kind)

    def segmenter(self, project: str, model: Model) -> tuple[str, Segmenter]:
        versions = Versions(self._weights_dir, project)
        try:
            if version := versions.in_service(model.digest):
                key = (version.weights_digest, tuple(version.labels), version.base_draws_boxes)
                if not (segmenter := self._loaded.get(key)):
                    weights = versions.weights(version)
                    load = partial(model.segmenter.tuned, weights, version.labels, version.base_draws_boxes)
                    segmenter = self._loaded.put(key, on_torch_thread(load))
                return version_name(self._loader.name, version), segmenter
        except ClickmaskError as error:
            log.warning("The base model answers for project %r: %s", project, error)
            self._on_problem(project, f"The base model answered. {error}")
        return self._loader.name, model.segmenter

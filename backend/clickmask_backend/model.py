"""The decoder, loaded in the background so that the service answers while weights download."""

import gc
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass

from clickmask.errors import ClickmaskError, UnavailableError
from clickmask.models.checkpoint import wait_for_checkpoint
from clickmask.models.decoder import MaskDecoder
from clickmask.models.device import Hardware, find_hardware
from clickmask.models.runtime import grow_heap
from clickmask.segmentation.segmenter import Segmenter
from clickmask.settings import Settings, model_name
from clickmask_backend.patience import Patience

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Model:
    digest: str
    fingerprint: str
    hardware: Hardware
    segmenter: Segmenter


class ModelLoader:
    def __init__(self, settings: Settings) -> None:
        self.name = model_name(settings.model)
        self.problem: str | None = f"The model {self.name} is still downloading or loading."
        self.fatal: Exception | None = None
        self._settings = settings
        self.model: Model | None = None

    @property
    def digest(self) -> str | None:
        return self.model.digest if self.model else None

    @property
    def fingerprint(self) -> str | None:
        return self.model.fingerprint if self.model else None

    def start(self, on_fatal: Callable[[], None]) -> None:
        self._hardware = find_hardware(self._settings.device)
        threading.Thread(target=self._load, args=[on_fatal], daemon=True).start()

    def wait(self, patience: Patience) -> Model:
        while not self.model:
            if not patience.pause():
                raise UnavailableError(self.problem)
        return self.model

    def _load(self, on_fatal: Callable[[], None]) -> None:
        try:
            checkpoint = wait_for_checkpoint(
                self._settings.model, self._settings.weights_dir, lambda text: setattr(self, "problem", text)
            )
            grow_heap()
            decoder = MaskDecoder.load(checkpoint, self._hardware)
        except Exception as error:
            self.fatal = error
            self.problem = str(error) if isinstance(error, ClickmaskError) else "The model failed to load."
            on_fatal()
            return
        gc.freeze()  # A full collection would go through all of torch, and stall a click for a fifth of a second.
        self.model, self.problem = (
            Model(checkpoint.digest, checkpoint.fingerprint, self._hardware, Segmenter(decoder)),
            None,
        )
        log.info("Backend ready: %s on %s", self.name, self._hardware)

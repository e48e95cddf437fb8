"""An image as the segmenter sees it: a size and embeddings, wherever those come from."""

import time
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from PIL import Image

from clickmask.geometry import Size, Window
from clickmask.memory import MemoryCache
from clickmask.models.embedding import Embedding

if TYPE_CHECKING:
    from clickmask.models.encoders import ImageEncoder


class Scene(Protocol):
    key: str  # Equal keys mean equal pixels.
    size: Size

    def embedding(self, crop: Window) -> Embedding:
        """Waits for it if need be."""

    def expect(self, crop: Window) -> None:
        """Says that `crop` will probably be asked for soon."""


class LocalScene:
    """Embeds in this process, for the commands that need no server."""

    def __init__(
        self,
        image: Image.Image,
        encoder: ImageEncoder,
        stored: Callable[[Window], bytes | None] | None = None,
    ) -> None:
        """`stored` finds embeddings that were made earlier."""
        self.key = uuid.uuid4().hex
        self.size = Size(*image.size)
        self.image = image
        self.embedded: set[Window] = set()
        self.encoder_seconds = 0.0
        self._encoder = encoder
        self._stored = stored
        self._embeddings = MemoryCache[Embedding](2**30, lambda embedding: embedding.nbytes)

    def embedding(self, crop: Window) -> Embedding:
        if cached := self._embeddings.get(crop):
            return cached
        hardware, start = self._encoder.hardware, time.perf_counter()
        data = self._stored and self._stored(crop)
        embedding = Embedding.from_bytes(data, hardware) if data else self._encoder.embed(self.image, crop)
        self.embedded.add(crop)
        self.encoder_seconds += time.perf_counter() - start
        return self._embeddings.put(crop, embedding)

    def expect(self, crop: Window) -> None:
        """There is nobody to work ahead."""

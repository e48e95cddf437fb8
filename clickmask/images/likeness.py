"""Finds near-duplicates: resized, recompressed, brightened, flipped or turned copies, and close video frames."""

import base64

import numpy as np
from PIL import Image

from clickmask.geometry import Bits, Floats

_SIDE = 24
_ALIKE = 0.95
_MAX_CELL_DEVIATIONS = 1.0


def thumbnail_of(image: Image.Image) -> str:
    small = image.resize((_SIDE, _SIDE), Image.Resampling.BOX).convert("L")
    return base64.b64encode(small.tobytes()).decode()


class Lookalikes:
    def __init__(self) -> None:
        self._patterns: list[Floats] = []

    def add(self, thumbnail: str) -> None:
        self._patterns.append(_pattern(thumbnail))

    def of(self, thumbnail: str) -> Bits:
        """For each that was added, whether it correlates with `thumbnail` in some orientation."""
        square = _pattern(thumbnail)
        turned = np.array([np.rot90(side, turns).ravel() for side in (square, square.T) for turns in range(4)])
        known = np.reshape(self._patterns, (-1, _SIDE**2))
        correlations = known @ turned.T
        # Under a fixed camera all images correlate, but an object that has moved stands out.
        worst_cells = np.abs(known - turned[correlations.argmax(axis=1)]).max(axis=1) * _SIDE
        return np.asarray((correlations.max(axis=1) > _ALIKE) & (worst_cells < _MAX_CELL_DEVIATIONS))


def _pattern(thumbnail: str) -> Floats:
    grey = np.frombuffer(base64.b64decode(thumbnail), np.uint8).astype(np.float32).reshape(_SIDE, _SIDE)
    grey -= grey.mean()
    grey /= max(float(np.linalg.norm(grey)), 1e-6)
    return grey

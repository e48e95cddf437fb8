"""What a labeler gives the model, in pixels of the displayed image. Pixel (0, 0) has its centre at 0.5."""

import math
from dataclasses import dataclass
from typing import ClassVar

from clickmask.geometry import Window


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    positive: bool = True

    @property
    def sign(self) -> int:
        return 1 if self.positive else -1

    @property
    def window(self) -> Window:
        return Window(int(self.x), int(self.y), int(self.x) + 1, int(self.y) + 1)


@dataclass(frozen=True)
class Box:
    left: float
    top: float
    right: float
    bottom: float
    positive: ClassVar[bool] = True

    @property
    def window(self) -> Window:
        left, top = int(self.left), int(self.top)
        return Window(left, top, max(left + 1, math.ceil(self.right)), max(top + 1, math.ceil(self.bottom)))


type Prompt = Point | Box

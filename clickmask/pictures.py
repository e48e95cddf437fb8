"""Masks and prompts drawn over an image, for people to look at."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from clickmask.geometry import Mask, Window
from clickmask.prompts import Box, Prompt

_MASK, _TRUTH, _WHITE = (30, 144, 255), (255, 215, 0), (255, 255, 255)
_POINTS = {True: (0, 200, 80), False: (230, 30, 30)}


def draw_overlay(
    image: Image.Image,
    mask: Mask,
    prompts: Sequence[Prompt] = (),
    truth: Mask | None = None,
    window: Window | None = None,
    longest_side: int | None = None,
) -> Image.Image:
    """The mask in blue and the truth as a yellow outline, within `window` and scaled to `longest_side`."""
    sketch = _Sketch(image, window or Window(0, 0, *image.size), longest_side)
    canvas, line, place = sketch.canvas, sketch.line, sketch.place
    sketch.outline(mask, _MASK, 0.4)
    if truth:
        sketch.outline(truth, _TRUTH, 0)
    for prompt in prompts:
        if isinstance(prompt, Box):
            corners = place(prompt.left, prompt.top), place(prompt.right, prompt.bottom)
            cv2.rectangle(canvas, *corners, _POINTS[True], line)
        else:
            cv2.circle(canvas, place(prompt.x, prompt.y), 4 * line, _WHITE, -1, cv2.LINE_AA)
            cv2.circle(canvas, place(prompt.x, prompt.y), 3 * line, _POINTS[prompt.positive], -1, cv2.LINE_AA)
    return Image.fromarray(canvas)


def draw_objects(image: Image.Image, masks: Sequence[Mask], longest_side: int | None = None) -> Image.Image:
    """Each in a colour of its own."""
    sketch = _Sketch(image, Window(0, 0, *image.size), longest_side)
    for index, mask in enumerate(masks):
        sketch.outline(mask, distinct_colour(index), 0.3)
    return Image.fromarray(sketch.canvas)


def distinct_colour(index: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.58 + 0.382 * index) % 1, 0.85, 0.95))


class _Sketch:
    def __init__(self, image: Image.Image, window: Window, longest_side: int | None) -> None:
        self._window, self._scale = window, longest_side / max(window.size) if longest_side else 1
        size = (max(1, round(window.width * self._scale)), max(1, round(window.height * self._scale)))
        self.canvas = np.array(image.resize(size, box=window))
        self.line = max(1, round(max(size) / 600))

    def place(self, x: float, y: float) -> tuple[int, int]:
        return round((x - self._window.left) * self._scale), round((y - self._window.top) * self._scale)

    def outline(self, mask: Mask, colour: tuple[int, ...], tint: float) -> None:
        shown = mask.window & self._window
        if (at := Window(*self.place(*shown[:2]), *self.place(*shown[2:]))).is_empty:
            return
        bits = cv2.resize(mask.within(shown).view(np.uint8), at.size, interpolation=cv2.INTER_NEAREST_EXACT)
        covered = self.canvas[at.slices]
        covered[bits > 0] = covered[bits > 0] * (1 - tint) + np.array(colour) * tint
        contours, _ = cv2.findContours(bits, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=at[:2])
        cv2.drawContours(self.canvas, contours, -1, colour, self.line)

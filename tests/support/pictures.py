"""Synthetic images whose objects are known."""

import io

import numpy as np
from PIL import Image

from clickmask.geometry import Mask, Size

SIZE = Size(320, 240)


def disc(x, y, radius):
    left, top = int(x - radius), int(y - radius)
    ys, xs = np.ogrid[top : y + radius + 1, left : x + radius + 1]
    return Mask.from_bits((xs + 0.5 - x) ** 2 + (ys + 0.5 - y) ** 2 <= radius**2, left, top)


def ring(x, y, outer, inner):
    whole = disc(x, y, outer)
    return Mask(whole.window, whole.bits & ~disc(x, y, inner).within(whole.window))


def block(left, top, right, bottom):
    return Mask.from_bits(np.ones((bottom - top, right - left), bool), left, top)


def union(*masks):
    window = masks[0].window
    for mask in masks:
        window |= mask.window
    return Mask.from_bits(np.logical_or.reduce([mask.within(window) for mask in masks]), *window[:2])


def paint(size, *objects, seed=0):
    """`objects` are (mask, colour) pairs, on a faintly noisy grey."""
    pixels = np.random.default_rng(seed).integers(120, 132, (size.height, size.width, 3), np.uint8)
    for mask, colour in objects:
        pixels[mask.within(size.window)] = colour
    return Image.fromarray(pixels)


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


RED, BLUE, YELLOW = (220, 40, 40), (30, 60, 200), (240, 220, 60)

# A disc, and a figure of two touching parts that takes more than one click.
DISC = disc(80, 110, 45)
HEAD, BODY = block(190, 50, 270, 110), block(190, 110, 270, 190)
FIGURE = union(HEAD, BODY)
SCENE = paint(SIZE, (DISC, RED), (HEAD, YELLOW), (BODY, BLUE))

OTHER_SIZE = Size(200, 240)
OTHER_DISC = disc(105, 150, 50)
OTHER_SCENE = paint(OTHER_SIZE, (OTHER_DISC, BLUE))


# Two touching objects. A click on the outer one alone selects both.
CORE = disc(160, 120, 35)
SHELL = ring(160, 120, 80, 35)
NESTED_SCENE = paint(SIZE, (SHELL, (240, 240, 240)), (CORE, (235, 190, 90)))

EGG_SIZE = Size(180, 120)


def fried_egg(seed):
    """An image, and two objects at one spot that only a label can tell apart."""
    rng = np.random.default_rng(seed)
    x, y, radius = rng.integers(36, 144), rng.integers(36, 84), rng.integers(24, 33)
    egg, yolk = disc(x, y, radius), disc(x, y, radius // 2)
    pixels = np.array(Image.fromarray(rng.integers(0, 170, (3, 4, 3), np.uint8)).resize(EGG_SIZE))
    pixels[egg.within(EGG_SIZE.window)], pixels[yolk.within(EGG_SIZE.window)] = (240, 240, 240), YELLOW
    return Image.fromarray(pixels), {"Egg": egg, "Yolk": yolk}


CELLS_SIZE = Size(192, 160)


def cells(seed):
    """An image of twelve discs, and their masks by label. Two of them touch, and squares are not wanted."""
    rng = np.random.default_rng(seed)
    spots = rng.permutation([(x, y) for x in range(24, 192, 48) for y in range(20, 160, 40)]) + rng.integers(-4, 5, 2)
    (x, y), objects = spots[0], {"Red": [], "Blue": []}
    objects["Red"] += [disc(x - 8, y, 8), disc(x + 8, y, 8)]
    for index, (x, y) in enumerate(spots[1:11]):
        objects["Blue" if index % 2 else "Red"].append(disc(x, y, rng.integers(8, 13)))
    squares = [(block(x - 8, y - 8, x + 8, y + 8), YELLOW) for x, y in spots[11:14]]
    coloured = [(mask, RED if label == "Red" else BLUE) for label, masks in objects.items() for mask in masks]
    return paint(CELLS_SIZE, *squares, *coloured, seed=seed), objects

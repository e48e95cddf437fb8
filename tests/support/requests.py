"""Requests in the shapes that Label Studio 1.23 sends."""

import itertools

import numpy as np
from label_studio_sdk.converter.brush import decode_rle

from clickmask.geometry import Mask
from clickmask.labelstudio.rle import mask_to_rle
from tests.support.pictures import SIZE

_task_ids = itertools.count(1_000_000)  # A task's recent suggestions affect its next click.

LABELS = '<Label value="Cat"/><Label value="Dog"/>'
IMAGE = '<Image name="image" value="$image"/>'


def control(tag, name, image="image", extra=""):
    return f'<{tag} name="{name}" toName="{image}" {extra}>{LABELS if tag.endswith("Labels") else ""}</{tag}>'


def view(*parts):
    return f"<View>{''.join(parts)}</View>"


PROMPTS = control("KeyPointLabels", "point", extra='smart="true"') + control(
    "RectangleLabels", "box", extra='smart="true"'
)
CONFIG = view(IMAGE, control("BrushLabels", "mask"), PROMPTS)
SHARED_LABELS_CONFIG = view(
    IMAGE,
    control("Labels", "label"),
    control("Brush", "mask"),
    control("KeyPoint", "point"),
    control("Rectangle", "box"),
)


def entry(region_id, kind, from_name, value, size=SIZE, **fields):
    shown = {"original_width": size.width, "original_height": size.height, "image_rotation": 0}
    names = {"id": region_id, "type": kind, "from_name": from_name, "to_name": "image"}
    return {**names, **shown, "origin": "manual", "value": value, **fields}


def point(x, y, positive=True, label="Cat", size=SIZE, **fields):
    value = {"x": 100 * x / size.width, "y": 100 * y / size.height, "width": 0.3, "keypointlabels": [label]}
    polarity = {} if positive is None else {"is_positive": positive}
    return entry(f"point-{x}-{y}", "keypointlabels", "point", value, size, **polarity) | fields


def box(left, top, right, bottom, rotation=0, label="Cat", size=SIZE, **fields):
    percent = np.array([left, top, right - left, bottom - top]) * 100 / [*size, *size]
    value = dict(zip(("x", "y", "width", "height"), percent.tolist(), strict=True))
    value |= {"rotation": rotation, "rectanglelabels": [label]}
    return entry(f"box-{left}-{top}", "rectanglelabels", "box", value, size) | fields


def brush(region_id, mask, label="Cat", size=SIZE, **fields):
    value = {"format": "rle", "rle": list(mask_to_rle(mask, size)), "brushlabels": [label]}
    return entry(region_id, "brushlabels", "mask", value, size) | fields


def touch(kind, width, *corners):
    """A stroke of the brush (`kind` add) or the eraser, as a draft holds it."""
    path = (np.multiply(corners, 100) / SIZE).ravel().tolist()
    return {"type": kind, "relativePoints": path, "relativeStrokeWidth": 100 * width / SIZE.width}


def with_labels_tag(prompt):
    """The two entries that a prompt has when a Labels tag serves all tools."""
    value = dict(prompt["value"])
    labels = value.pop(prompt["type"])
    bare = prompt | {"type": prompt["type"].removesuffix("labels"), "value": value}
    return [bare, prompt | {"type": "labels", "from_name": "label", "value": value | {"labels": labels}}]


def predict(image, context, config=CONFIG, project="1.1700000000", **task):
    data = image if isinstance(image, dict) else {"image": image}
    return {
        "tasks": [{"id": next(_task_ids), "data": data, "drafts": [], "annotations": [], "predictions": []} | task],
        "project": project,
        "label_config": config,
        "params": {
            "login": None,
            "password": None,
            "context": None if context is None else {"result": context},
        },
    }


def mask_of(region):
    """Decodes with Label Studio's own code."""
    rgba = decode_rle(region["value"]["rle"]).reshape(region["original_height"], region["original_width"], 4)
    return Mask.from_bits(rgba[..., 3] > 127)

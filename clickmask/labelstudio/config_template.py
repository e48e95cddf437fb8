"""The labeling config of a new project."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

from clickmask.labelstudio.config import Lazy, Shape
from clickmask.labelstudio.config_repair import OUTPUT_LABELS_HEADER, repair_config
from clickmask.pictures import distinct_colour


def create_config(labels: Sequence[str], output: Shape = Shape.BRUSH, *, lazy: bool = False) -> str:
    """Return a config in which one Labels tag serves all tools, so that changing the label keeps the tool."""
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image", zoom="true", zoomControl="true")
    shared_labels = _add_labels(view, "Labels", "label", labels)
    if len(labels) == 1:
        shared_labels[0].set("selected", "true")
    if output is Shape.POLYGON:
        # The COCO and YOLO exports drop a polygon unless it comes from PolygonLabels.
        SubElement(view, "Header", size="5", value=OUTPUT_LABELS_HEADER)
        _add_labels(view, "PolygonLabels", "mask", labels, smart="false")
    elif output is not Shape.RECTANGLE:
        SubElement(view, output.title(), name="mask", toName="image", smart="false")
    if lazy:
        SubElement(view, "Header", size="5", value="Or quickly: one stroke somewhere inside each object")
        _add_labels(view, "BrushLabels", Lazy.ROUGH, labels, smart="false")
        between = SubElement(view, "BrushLabels", name=Lazy.BETWEEN, toName="image", smart="false")
        SubElement(between, "Label", value="Line between two that touch", background="#000000")
    SubElement(view, "KeyPoint", name="point", toName="image", smartOnly="true")
    box = SubElement(view, "Rectangle", name="box", toName="image")
    if output is not Shape.RECTANGLE:
        box.set("smartOnly", "true")
    return repair_config(tostring(view, encoding="unicode"), is_generated=True)


def _add_labels(view: Element, tag: str, name: str, labels: Sequence[str], **attributes: str) -> Element:
    control = SubElement(view, tag, {"name": name, "toName": "image", **attributes})
    for index, label in enumerate(labels):
        SubElement(control, "Label", value=label, background=f"#{bytes(distinct_colour(index)).hex()}")
    return control

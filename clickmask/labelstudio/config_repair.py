"""Validates a labeling config for clicks, and makes the changes that it needs. No change invalidates an annotation."""

import difflib
from collections.abc import Collection
from xml.etree.ElementTree import Element, SubElement

from clickmask.errors import InputError
from clickmask.labelstudio.config import LabelingConfig, Shape, get_attributes, get_tag
from clickmask.labelstudio.config_document import ConfigDocument
from clickmask.labelstudio.submit_guards import add_label_guards, add_submit_styles

OUTPUT_LABELS_HEADER = "To draw by hand, or to relabel:"

_COPIED_LABEL_ATTRIBUTES = ("value", "alias", "background", "html")
# Identifies a config that clickmask 0.1 generated, with a second point tool named `exclude`.
_SECOND_POINT_TOOL_CSS = ".lsf-toolbar__smart div:nth-child(2) .lsf-tool_smart .lsf-tool__icon { color: red; }"


def check_config(config: LabelingConfig) -> list[str]:
    """Return the names of the images that can be clicked, or raise what keeps clicks from working."""
    if not (images := config.drawable_images()):
        raise InputError("The labeling config has no Image with a control for masks. Add BrushLabels or PolygonLabels.")
    for tag in images:
        if (output := config.target(tag.name, []).drawing).repeater_count > len(tag.repeaters):
            raise InputError(
                f"{output.name!r} is in a Repeater and its Image is not. Move the Image into the Repeater."
            )
    prompts = [(image.name, control) for image in images for control in config.list_prompt_controls(image.name)]
    for image, control in prompts:
        for label in control.labels:
            config.target(image, [label])
    return list(dict.fromkeys(image for image, _ in prompts))


def repair_config(xml: str, used_controls: Collection[str] = (), *, is_generated: bool = False) -> str:
    """Return `xml` with the changes that clicks need, or `xml` itself if it needs none.

    `used_controls` names the controls that occur in annotations. `is_generated` says that clickmask wrote `xml`.
    """
    document = ConfigDocument(xml)
    is_generated |= _remove_second_point_tool(document, used_controls)
    needs_styles = is_generated
    for image in (tag.name for tag in document.config.drawable_images()):
        _fix_tool_order(document, image)
        if not _has_prompt_controls(document.config, image):
            add_label_guards(document, image, _add_prompt_controls(document, image))
            needs_styles = True
        elif is_generated:
            config = document.config
            has_two_rows = config.target(image, []).drawing.has_labels and "label" in config.controls
            add_label_guards(document, image, "label" if has_two_rows else None)
    if needs_styles:
        add_submit_styles(document)
    repaired = document.format_xml()
    return repaired if diff_configs(xml, repaired) else xml


def diff_configs(before: str, after: str) -> str:
    """Return a unified diff that ignores indentation."""
    before_lines, after_lines = (ConfigDocument(xml).format_xml().splitlines() for xml in (before, after))
    return "\n".join(difflib.unified_diff(before_lines, after_lines, "before", "after", n=1, lineterm=""))


def _remove_second_point_tool(document: ConfigDocument, used_controls: Collection[str]) -> bool:
    """Return whether the config had the tool. A control that annotations use is only disabled."""
    if (style := document.find_style(_SECOND_POINT_TOOL_CSS)) is None:
        return False
    document.replace_element(style)
    if "exclude" in document.config.controls:
        document.disable_smart_tool("exclude")  # With `smartOnly`, this leaves it no tool.
        if "exclude" not in used_controls:
            document.replace_element(document.get_element("exclude"))
    return True


def _fix_tool_order(document: ConfigDocument, image: str) -> None:
    """On each task, the editor restores the last smart tool of the selected type. Make that the positive prompt."""
    prompts = document.config.list_prompt_controls(image)
    for control in document.config.controls_on(image):
        if control.is_smart and control.shape in (Shape.KEYPOINT, Shape.RECTANGLE) and control not in prompts:
            document.disable_smart_tool(control.name)
    points = [control for control in prompts if control.shape is Shape.KEYPOINT]
    if points and points[-1].is_negative and (positive := [it for it in points if not it.is_negative]):
        element, last = document.get_element(positive[-1].name), document.get_element(points[-1].name)
        document.replace_element(element)
        document.replace_element(last, last, element)


def _has_prompt_controls(config: LabelingConfig, image: str) -> bool:
    """Boxes and unlabeled points that are smart only by default are ordinary annotations."""
    return any(
        control.is_explicitly_smart
        or control == config.target(image, []).drawing
        or (control.shape is Shape.KEYPOINT and (control.has_labels or config.has_shared_labels(image)))
        for control in config.list_prompt_controls(image)
    )


def _add_prompt_controls(document: ConfigDocument, image: str) -> str | None:
    """Add a point and a box tool, and return the name of the Labels tag that was added for them, if any.

    KeyPointLabels would remove the COCO and YOLO exports.
    """
    config = document.config
    output, labels_name = config.target(image, []).drawing, None
    for control in (output, *config.list_prompt_controls(image)):
        document.disable_smart_tool(control.name)  # Leaves only the new tools under Auto-Detect.
    elements = [output_element := document.get_element(output.name)]
    if output.has_labels and not config.has_shared_labels(image):
        # First, so that it is visible under the image and gets the first hotkeys.
        labels = _copy_labels(output_element, labels_name := document.create_name("prompt_label", image), image)
        elements[:0] = [labels, Element("Header", size="5", value=OUTPUT_LABELS_HEADER)]
    for tag, name in (("KeyPoint", "point"), ("Rectangle", "box")):
        elements.append(Element(tag, name=document.create_name(name, image), toName=image, smartOnly="true"))
    document.replace_element(output_element, *elements)
    return labels_name


def _copy_labels(control: Element, name: str, image: str) -> Element:
    """Return a Labels tag with the labels of `control`, but without their hotkeys and usage limits."""
    attributes = {key: value for key, value in get_attributes(control).items() if key in ("value", "choice")}
    labels = Element("Labels", {"name": name, "toName": image, **attributes})
    for label in (get_attributes(child) for child in control.iter() if get_tag(child) == "label"):
        SubElement(labels, "Label", {key: label[key] for key in _COPIED_LABEL_ATTRIBUTES if key in label})
    if len(labels) == 1 and "value" not in attributes:
        labels[0].set("selected", "true")
    return labels

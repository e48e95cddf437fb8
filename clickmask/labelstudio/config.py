"""A project's labeling config: which images there are, and which control takes a mask."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple
from xml.etree import ElementTree

from clickmask.errors import InputError

# The class of the View around a Labels tag that labels only prompts, beside an output that has its own labels.
PROMPT_LABELS_CLASS = "clickmask-prompt-labels"
# The points of a control whose name starts with one of these are negative without the Alt key.
NEGATIVE_CONTROL_PREFIXES = ("exclude", "negative")

type _Parents = Mapping[ElementTree.Element, ElementTree.Element]


class Shape(StrEnum):
    """The tags that draw on an image. Those that can take a result come first, best first."""

    BRUSH = "brush"
    BITMASK = "bitmask"
    POLYGON = "polygon"
    RECTANGLE = "rectangle"
    KEYPOINT = "keypoint"


class Lazy(StrEnum):
    """The controls for lazy labels, which are known by their names. What is drawn with them is not an object."""

    ROUGH = "rough"
    BETWEEN = "between"

    @classmethod
    def of(cls, control: str, image: str) -> Lazy | None:
        """Beside several Image tags, a control's name can end in its tag's."""
        return next((lazy for lazy in cls if control in (lazy, f"{lazy}_{image}")), None)


@dataclass(frozen=True)
class Control:
    name: str
    type: str  # The tag in lower case, as results spell it.
    images: tuple[str, ...]
    stored_labels: Mapping[str, str]  # From each label's displayed value to its alias, or to itself.
    has_dynamic_labels: bool  # Whether further labels come from the task's data.
    is_smart: bool  # Whether the editor can send what is drawn with it. This is its default.
    is_explicitly_smart: bool
    is_smart_only: bool
    labels_only_prompts: bool
    repeater_count: int

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self.stored_labels.values())

    @property
    def shape(self) -> Shape | None:
        return shape_of(self.type)

    @property
    def takes_objects(self) -> bool:
        return self.shape not in (None, Shape.KEYPOINT) and not Lazy.of(self.name, self.images[0])

    @property
    def has_labels(self) -> bool:
        return self.type.endswith("labels")

    @property
    def is_negative(self) -> bool:
        return self.name.lower().startswith(NEGATIVE_CONTROL_PREFIXES)


@dataclass(frozen=True)
class ImageTag:
    name: str
    template: str
    is_list: bool
    repeaters: tuple[tuple[str, str], ...] = ()  # The `indexFlag` and `on` of each Repeater around it, outermost first.

    def bind_index(self, index: int | str) -> ImageTag:
        """Return the tag for one `index` of its outermost Repeater."""
        (flag, _), *inner = self.repeaters
        repeaters = tuple((inner_flag, on.replace(flag, str(index))) for inner_flag, on in inner)
        name, template = (text.replace(flag, str(index)) for text in (self.name, self.template))
        return ImageTag(name, template, self.is_list, repeaters)

    def expand_repeaters(self, task_data: Mapping[str, Any]) -> Iterator[ImageTag]:
        """Yield the tags that the editor shows for a task."""
        if not self.repeaters:
            yield self
        elif isinstance(items := _look_up(self.repeaters[0][1].removeprefix("$"), task_data), list):
            for index in range(len(items)):
                yield from self.bind_index(index).expand_repeaters(task_data)

    def urls(self, task_data: Mapping[str, Any]) -> list[str]:
        """The tag's images in a task, by `item_index`."""
        if self.is_list:
            urls = _look_up(self.template.removeprefix("$"), task_data)
            if isinstance(urls, list) and all(isinstance(url, str) for url in urls):
                return [url.strip() for url in urls]
            raise InputError(f"The task's {self.template} is not a list of image URLs.")

        def field(match: re.Match[str]) -> str:
            if isinstance(value := _look_up(match[1], task_data), str | int) and value != "":
                return str(value)
            raise InputError(f"The task has no image URL in {match[0]}.")

        return [re.sub(r"\$([\w\[\].]+)", field, self.template).strip()]


class TaskImage(NamedTuple):
    tag: str
    item_index: int | None
    url: str


@dataclass(frozen=True)
class Target:
    """Where a result goes: the control that draws it, and the one that labels it, which may be the same."""

    drawing: Control
    labeling: Control | None
    labels: tuple[str, ...]


@dataclass(frozen=True)
class LabelingConfig:
    xml: str
    images: Mapping[str, ImageTag]
    controls: Mapping[str, Control]

    def resolve_repeaters(self, image: str) -> LabelingConfig:
        """Return the config with the Repeater indexes that occur in the name `image` filled in."""
        for tag in () if image in self.images else self.images.values():
            flags = sorted({flag for flag, _ in tag.repeaters if flag in tag.name}, key=tag.name.index)
            pattern = re.escape(tag.name)
            for flag in flags:
                pattern = pattern.replace(re.escape(flag), r"(\d{1,6})")
            if match := re.fullmatch(pattern, image):
                xml = self.xml
                for flag, index in zip(flags, match.groups(), strict=False):
                    xml = xml.replace(flag, index)
                return parse_config(xml)
        return self

    def controls_on(self, image: str) -> list[Control]:
        return [control for control in self.resolve_repeaters(image).controls.values() if image in control.images]

    def get_control(self, name: str, image: str) -> Control | None:
        return self.resolve_repeaters(image).controls.get(name)

    def drawable_images(self) -> list[ImageTag]:
        return [tag for tag in self.images.values() if any(it.takes_objects for it in self.controls_on(tag.name))]

    def images_of(self, task_data: Mapping[str, Any]) -> list[TaskImage]:
        """Those that can be drawn on. Leaves out what is missing."""
        found = []
        for tag in (tag for template in self.drawable_images() for tag in template.expand_repeaters(task_data)):
            with suppress(InputError):
                urls = enumerate(tag.urls(task_data))
                found += [TaskImage(tag.name, index if tag.is_list else None, url) for index, url in urls]
        return found

    def image_url(self, image: str, index: int, task_data: Mapping[str, Any]) -> str:
        if not (tag := self.resolve_repeaters(image).images.get(image)):
            raise InputError(f"The labeling config has no Image tag named {image!r}.")
        if index >= len(urls := tag.urls(task_data)):
            raise InputError(f"The task has no image with item_index {index} for {image!r}.")
        return urls[index]

    def takes(self, image: str, label: str) -> bool:
        """Whether an object in `image` can get that label."""
        with suppress(InputError):
            return label in self.target(image, [label]).labels
        return False

    def target(self, image: str, labels: Sequence[str]) -> Target:
        """The best control for an object that was prompted with `labels`."""
        outputs, pairs = self._list_outputs(image), self._list_labeled_outputs(image)
        for output, labeling in pairs:
            if labels and None not in (stored := [self._translate_label(label, image, labeling) for label in labels]):
                return Target(output, labeling, tuple(filter(None, stored)))
        for output, labeling in pairs:
            if labeling.has_dynamic_labels and labels:
                return Target(output, labeling, tuple(labels))
        if len(pairs) == 1 and len(pairs[0][1].labels) == 1 and not pairs[0][1].has_dynamic_labels:
            return Target(*pairs[0], pairs[0][1].labels)
        if not labels or not outputs[0].has_labels:
            return Target(outputs[0], outputs[0] if outputs[0].has_labels else None, ())
        raise InputError(
            f"The control {outputs[0].name!r} has no label {', '.join(map(repr, labels))}. "
            "Give the controls for prompts and for masks the same labels."
        )

    def list_prompt_controls(self, image: str) -> list[Control]:
        """Return the smart point and rectangle controls, except ordinary landmarks and boxes.

        Every control is smart by default, so one with a label that no output has must say so to be a prompt.
        """
        labelings = [labeling for _, labeling in self._list_labeled_outputs(image)]

        def shares_labels(control: Control) -> bool:
            return all(any(self._translate_label(label, image, by) for by in labelings) for label in control.labels)

        return [
            control
            for control in self.controls_on(image)
            if control.is_smart and control.shape in (Shape.KEYPOINT, Shape.RECTANGLE)
            if control.is_explicitly_smart or shares_labels(control)
        ]

    def has_shared_labels(self, image: str) -> bool:
        """Whether a Labels tag offers the output's labels to every tool."""
        labels = set(self._list_outputs(image)[0].labels)
        return any(control.type == "labels" and labels <= set(control.labels) for control in self.controls_on(image))

    def _list_outputs(self, image: str) -> list[Control]:
        """Return the controls that can take a result, best first."""
        outputs = [control for control in self.controls_on(image) if control.takes_objects]
        outputs.sort(key=lambda control: (list(Shape).index(control.shape or Shape.KEYPOINT), control.is_smart))
        if not outputs:
            raise InputError(f"The labeling config has no control for masks on {image!r}. Add BrushLabels.")
        # Beside a control for masks, rectangles are prompts.
        return [control for control in outputs if control.shape is not Shape.RECTANGLE] or outputs

    def _list_labeled_outputs(self, image: str) -> list[tuple[Control, Control]]:
        """Pair each output with each control that can label it."""
        shared = [control for control in self.controls_on(image) if control.type == "labels"]
        return [
            (output, by) for output in self._list_outputs(image) for by in ([output] if output.has_labels else shared)
        ]

    def _translate_label(self, label: str, image: str, labeling: Control) -> str | None:
        """Return how `labeling` stores `label`. Controls can give the same displayed value different aliases."""
        if label in labeling.labels:
            return label
        aliases = (pair for control in self.controls_on(image) for pair in control.stored_labels.items())
        values = [label, *(value for value, stored in aliases if stored == label)]
        return next(filter(None, map(labeling.stored_labels.get, values)), None)


def shape_of(result_type: str) -> Shape | None:
    return Shape.__members__.get(result_type.removesuffix("labels").upper())


def parse_xml(xml: str) -> ElementTree.Element:
    """Return the root element, with its comments."""
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    try:
        return ElementTree.fromstring(xml.strip() or "<View/>", parser)
    except ElementTree.ParseError as error:
        raise InputError(f"The labeling config is not valid XML: {error}") from error


def get_tag(element: ElementTree.Element) -> str:
    """Return the tag in lower case: the editor ignores case in tags and attributes."""
    return str(element.tag).lower()


def get_attributes(element: ElementTree.Element) -> dict[str, str]:
    return {name.lower(): value for name, value in element.attrib.items()}


@functools.lru_cache(maxsize=128)
def parse_config(xml: str) -> LabelingConfig:
    root = parse_xml(xml)
    parents = {child: parent for parent in root.iter() for child in parent}
    images, controls = {}, {}
    for element in root.iter():
        tag, attributes = get_tag(element), get_attributes(element)
        if not (name := attributes.get("name")):
            continue
        if tag == "image":
            template = attributes.get("valuelist") or attributes.get("value", "")
            images[name] = ImageTag(name, template, "valuelist" in attributes, _find_repeaters(element, parents))
        elif shape_of(tag) or tag == "labels":
            controls[name] = _parse_control(element, parents)
    return LabelingConfig(xml, images, controls)


def _parse_control(element: ElementTree.Element, parents: _Parents) -> Control:
    attributes = get_attributes(element)
    options = [get_attributes(child) for child in element.iter() if get_tag(child) == "label"]
    is_smart, is_smart_only = attributes.get("smart") != "false", attributes.get("smartonly") == "true"
    return Control(
        attributes["name"],
        get_tag(element),
        images=tuple(target.strip() for target in attributes.get("toname", "").split(",")),
        stored_labels={option.get("value", ""): option.get("alias") or option.get("value", "") for option in options},
        has_dynamic_labels="$" in attributes.get("value", ""),
        is_smart=is_smart,
        is_explicitly_smart=is_smart and (is_smart_only or "smart" in attributes),
        is_smart_only=is_smart_only,
        labels_only_prompts=get_attributes(parents.get(element, element)).get("classname") == PROMPT_LABELS_CLASS,
        repeater_count=len(_find_repeaters(element, parents)),
    )


def _find_repeaters(element: ElementTree.Element, parents: _Parents) -> tuple[tuple[str, str], ...]:
    repeaters = []
    while element in parents:
        if get_tag(element := parents[element]) == "repeater":
            attributes = get_attributes(element)
            repeaters.append((attributes.get("indexflag") or "{{idx}}", attributes.get("on", "")))
    return tuple(reversed(repeaters))


def _look_up(path: str, task_data: Mapping[str, Any]) -> object:
    """Follows `a.b[0]`. A file uploaded before the config was set lies under `$undefined$`."""
    if path in task_data or "$undefined$" in task_data:
        return task_data.get(path, task_data.get("$undefined$"))
    value: Any = task_data
    for step in re.findall(r"\w+", path):
        try:
            value = value[int(step) if isinstance(value, list) else step]
        except LookupError, TypeError, ValueError:
            return None
    return value

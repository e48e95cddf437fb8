"""A labeling config as an XML tree that can be changed."""

import copy
import itertools
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from clickmask.labelstudio.config import LabelingConfig, get_attributes, get_tag, parse_config, parse_xml


class ConfigDocument:
    def __init__(self, xml: str) -> None:
        self.root = parse_xml(xml)

    @property
    def config(self) -> LabelingConfig:
        return parse_config(tostring(self.root, encoding="unicode"))

    def format_xml(self) -> str:
        indent(root := copy.deepcopy(self.root))
        return tostring(root, encoding="unicode")

    def get_element(self, name: str) -> Element:
        return next(element for element in self.root.iter() if get_attributes(element).get("name") == name)

    def find_style(self, css: str) -> Element | None:
        return next((it for it in self.root.iter() if get_tag(it) == "style" and (it.text or "").strip() == css), None)

    def create_name(self, prefix: str, image: str) -> str:
        """Return an unused name. Inside a Repeater it includes the image's name, and so the index."""
        used_names = {get_attributes(element).get("name") for element in self.root.iter()}
        if len(self.config.images) > 1 or self.config.images[image].repeaters:
            prefix = f"{prefix}_{image}"
        candidates = itertools.chain([prefix], (f"{prefix}_{number}" for number in itertools.count(2)))
        return next(name for name in candidates if name not in used_names)

    def add_style(self, css: str) -> None:
        if self.find_style(css) is None:
            SubElement(self.root, "Style").text = css

    def disable_smart_tool(self, name: str) -> None:
        element = self.get_element(name)
        element.set(next((key for key in element.attrib if key.lower() == "smart"), "smart"), "false")

    def replace_element(self, element: Element, *replacements: Element) -> None:
        parent = next(parent for parent in self.root.iter() if element in list(parent))
        index = list(parent).index(element)
        parent[index : index + 1] = replacements

"""The parts of a labeling config that stop the submit of a suggestion, a prompt or an unlabeled region.

The editor cannot validate suggestions or prompts, and it saves no more drafts once a validation has failed. So styles
disable the Submit button, and a validator only has to stop the hotkey.
"""

from xml.etree.ElementTree import Element, SubElement

from clickmask.labelstudio.config import PROMPT_LABELS_CLASS, Shape, get_attributes, get_tag
from clickmask.labelstudio.config_document import ConfigDocument

_CONDITION_CSS = (
    "body:has(:where({selector})) {{ --submit-events: none; --submit-opacity: 0.4; --submit-hint: '{hint}'; }}"
)
_BUTTON_CSS = (
    ".lsf-controls :is([name=submit], [data-testid$=-dropdown]) "
    "{ pointer-events: var(--submit-events); opacity: var(--submit-opacity); } "
    "body:has(.lsf-controls:hover)::after { content: var(--submit-hint); position: fixed; right: 16px; bottom: 56px; "
    "z-index: 1000; padding: 4px 8px; background: black; color: white; }"
)
_SUGGESTION_SELECTOR = "[data-testid=bottombar-accept-suggestions-button], .lsf-auto-accept__spinner"
_UNLABELED_SELECTOR = ".lsf-outliner-item__title .lsf-labels-list:empty"
# The editor adds the prompt's label to each accepted region, and would list both.
_FIRST_LABEL_CSS = (
    ".lsf-labels-list:has(.lsf-labels-list) { visibility: hidden; } "
    ".lsf-labels-list .lsf-labels-list:first-child { visibility: visible; }"
)
_VALIDATION_MESSAGE = (
    "The selected region is a prompt or has no label. Pick its label or delete it, then submit. "
    "Do not reload before that: Label Studio has stopped saving drafts of this task."
)
_TAGS_WITHOUT_LABELS = (*Shape, "ellipse", "vector", "magicwand")


def add_submit_styles(document: ConfigDocument) -> None:
    controls = document.config.controls.values()
    ordinary_shapes = {control.shape for control in controls if not control.is_smart_only}
    prompt_shapes = {control.shape for control in controls} - ordinary_shapes
    requires_labels = all(_requires_labels(document, image.name) for image in document.config.drawable_images())
    selectors = {  # The last one that matches gives the hint.
        "Label or delete the region without a label": [_UNLABELED_SELECTOR] if requires_labels else [],
        "Delete the leftover point or box": sorted(f".lsf-tree__node_type_{shape}region" for shape in prompt_shapes),
        "Accept or reject first": [_SUGGESTION_SELECTOR],
    }
    document.add_style(_BUTTON_CSS)
    for hint, alternatives in selectors.items():
        if alternatives:
            document.add_style(_CONDITION_CSS.format(selector=", ".join(alternatives), hint=hint))


def add_label_guards(document: ConfigDocument, image: str, prompt_labels_name: str | None) -> None:
    """`prompt_labels_name` names a Labels tag that labels only prompts, if there is one."""
    if _requires_labels(document, image):
        last_prompt = document.get_element(document.config.list_prompt_controls(image)[-1].name)
        validator = _create_validator(document.create_name("label_required", image), image, prompt_labels_name)
        document.replace_element(last_prompt, last_prompt, validator)
    if prompt_labels_name:
        # Hidden while a region is selected, so that relabeling changes the label that is exported.
        labels = document.get_element(prompt_labels_name)
        view = Element("View", className=PROMPT_LABELS_CLASS, visibleWhen="no-region-selected")
        document.replace_element(labels, view)
        view.append(labels)
        if get_attributes(labels).get("choice") != "multiple":
            document.add_style(_FIRST_LABEL_CSS)


def _create_validator(name: str, image: str, prompt_labels_name: str | None) -> Element:
    """Return a required control that cannot be filled in.

    The editor skips it for a region whose first label comes from any control but `whenTagName`.
    """
    validator = Element(
        "Choices",
        name=name,
        toName=image,
        perRegion="true",
        required="true",
        visibleWhen="region-selected",
        whenTagName=prompt_labels_name or name,
        requiredMessage=_VALIDATION_MESSAGE,
    )
    SubElement(validator, "View")  # Choices needs a child, and a Choice would become a class in exports.
    return validator


def _requires_labels(document: ConfigDocument, image: str) -> bool:
    """False if the project has a tool of its own whose regions may be meant to have no label."""
    config = document.config
    tools = (get_attributes(element) for element in document.root.iter() if get_tag(element) in _TAGS_WITHOUT_LABELS)
    names = {tool.get("name") for tool in tools if tool.get("toname") == image and "smartonly" not in tool}
    known = {control.name for control in (config.target(image, []).drawing, *config.list_prompt_controls(image))}
    return config.has_shared_labels(image) and names <= known

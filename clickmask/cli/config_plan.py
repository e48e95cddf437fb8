"""The labeling config step of `clickmask connect`: work out the change, then save it."""

from collections.abc import Sequence
from typing import Any

from clickmask.errors import InputError
from clickmask.labelstudio.client import LabelStudio
from clickmask.labelstudio.config import Shape, parse_config
from clickmask.labelstudio.config_repair import check_config, diff_configs, repair_config
from clickmask.labelstudio.config_template import create_config
from clickmask.labelstudio.instructions import INSTRUCTIONS, SETUP_STEPS, is_replaceable


def plan_config(
    label_studio: LabelStudio, project: dict[str, Any] | None, labels: Sequence[str], output: Shape, *, lazy: bool
) -> str:
    """Return the labeling config that `project` should have. Changes nothing."""
    if not (project and project.get("parsed_label_config")):
        if not all(names := list(dict.fromkeys(label.strip() for label in labels or ["Object"]))):
            raise InputError("A --label cannot be empty.")
        return create_config(names, output, lazy=lazy)
    if labels or lazy or output is not Shape.BRUSH:
        raise InputError(
            f"Project {project['id']} has a labeling config, so --label, --output and --lazy-labels do not apply."
        )
    summary = label_studio.call("GET", f"/api/projects/{project['id']}/summary/")
    used_controls = {key.partition("|")[0] for key in summary["created_annotations"] or ()}
    check_config(parse_config(config := repair_config(project["label_config"], used_controls)))
    return config


def apply_config(label_studio: LabelStudio, project: dict[str, Any], config: str) -> list[str]:
    """Save `config`, and the instructions unless the project has its own. Return the messages for the operator."""
    fields: dict[str, object] = {}
    messages = []
    if diff := diff_configs(project["label_config"] or "", config):
        fields["label_config"] = config
        if project.get("parsed_label_config"):
            messages.append(f"Changed the labeling config. Labelers must reload the page.\n{diff}")
    if not is_replaceable(instructions := project.get("expert_instruction")):
        messages.append(f"The project keeps its instructions. Tell labelers to {SETUP_STEPS}.")
    else:
        fields |= {"expert_instruction": INSTRUCTIONS} | ({} if instructions else {"show_instruction": True})
    parsed = parse_config(config)
    if any(control.has_labels for image in check_config(parsed) for control in parsed.list_prompt_controls(image)):
        messages.append(
            'The prompt tools have their own labels, so labelers need the setting "Keep label selected after creating '
            'a region", and pick the tool under Auto-Detect.'
        )
    label_studio.call("PATCH", f"/api/projects/{project['id']}/", json=fields)
    return messages

"""Checks submitted annotations for what the editor cannot prevent."""

from collections.abc import Iterator, Sequence

from clickmask.labelstudio.client import LabelStudio
from clickmask.labelstudio.config import LabelingConfig
from clickmask.labelstudio.messages import Drawing
from clickmask.labelstudio.regions import Region, read_regions

DEFECT_DESCRIPTIONS = {
    "unaccepted_prompt": (
        "holds a prompt whose mask was not accepted, and so is lost. "
        "Open the task, delete the prompt, and label the object again."
    ),
    "leftover_prompt": (
        "holds the prompt of an accepted mask. Open the task and delete it. "
        "Accept with the tick in the bottom bar, which deletes prompts."
    ),
    "unlabeled_mask": "holds a mask without a label. Open the task, select the mask, and pick its label.",
}


def find_defects(regions: Sequence[Region], config: LabelingConfig) -> set[str]:
    """Return keys of `DEFECT_DESCRIPTIONS`."""
    consumed_ids = {prompt_id for region in regions for prompt_id in region.prompt_ids}

    def list_defects(region: Region) -> Iterator[str]:
        image = region.main.to_name
        control = config.get_control(region.main.from_name, image)
        if region.is_object and not region.labels and any(it.has_labels for it in config.controls_on(image)):
            yield "unlabeled_mask"
        if not region.has_pixels and region.id in consumed_ids and region.is_hand_drawn:
            yield "leftover_prompt"
        elif not region.has_pixels and (region.main.is_positive is not None or (control and control.is_smart_only)):
            yield "unaccepted_prompt"

    return {defect for region in regions for defect in list_defects(region)}


def remove_prompt_labels(label_studio: LabelStudio, annotation: Drawing, config: LabelingConfig) -> None:
    """Leave one label on each region whose control has its own labels.

    Accepting a suggestion also gives it the prompt's label. That entry would keep the old label after relabeling,
    and the PNG export would write the mask twice.
    """
    if not _list_redundant_entries(annotation.result, config):
        return
    path = f"/api/annotations/{annotation.id}/"
    result = label_studio.call("GET", path)["result"]  # An event's content is neither trusted nor current.
    if redundant := _list_redundant_entries(result, config):
        kept = [entry for entry in result if (str(entry.get("id")), entry.get("from_name")) not in redundant]
        label_studio.call("PATCH", path, json={"result": kept})


def _list_redundant_entries(result: Sequence[object] | None, config: LabelingConfig) -> set[tuple[str, str]]:
    """Return their region IDs and control names."""
    return {
        (region.id, entry.from_name)
        for region in read_regions(result)
        if (region.main.value.model_extra or {}).get(region.main.type) and region.main.type != "labels"
        for entry in region.entries
        if (control := config.get_control(entry.from_name, entry.to_name)) and control.labels_only_prompts
    }

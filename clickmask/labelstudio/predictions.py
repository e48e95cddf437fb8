"""The predictions that we keep in Label Studio: one for each task that has no annotation."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from clickmask.errors import InputError
from clickmask.labelstudio.client import LabelStudio, RefusedError
from clickmask.labelstudio.projects import our_backend
from clickmask.labelstudio.results import Json


@dataclass(frozen=True)
class Predictions:
    """Ours have `title` as their model version, and only unedited regions with a signature."""

    label_studio: LabelStudio
    title: str

    def is_wanted(self, task: int, signature: str, *, may_be_empty: bool) -> bool:
        current: list[set[object]] = [{signature}, *[set()] * may_be_empty]
        is_done = any(_signatures(it) in current for it in self._ours(task))
        return not is_done and not self._is_annotated(task)

    def write(self, task: int, prediction: Json) -> bool:
        """Replaces our earlier one. Returns False if the task has been annotated meanwhile."""
        if self._is_annotated(task):
            return False
        if earlier := self._ours(task):
            self.label_studio.call("PATCH", f"/api/predictions/{earlier[0]['id']}/", json=prediction | {"task": task})
        else:
            self._create_prediction(task, prediction)
        return True

    def _create_prediction(self, task: int, prediction: Json) -> None:
        """After a 502 or 503, POST again only if nothing was stored. After a 504 it may still be running."""
        post = partial(self.label_studio.call, "POST", "/api/predictions/", json=prediction | {"task": task})
        try:
            post()
        except RefusedError as error:
            if error.answer_status not in (502, 503):
                raise
            if not self._ours(task):
                post()

    def _is_annotated(self, task: int) -> bool:
        return any(not it["was_cancelled"] for it in self.label_studio.call("GET", f"/api/tasks/{task}/annotations/"))

    def _ours(self, task: int) -> list[dict[str, Any]]:
        found = self.label_studio.call("GET", "/api/predictions/", params={"task": task})
        return [it for it in found if it["model_version"] == self.title and all(_signatures(it))]


def show_predictions(label_studio: LabelStudio, project: int) -> str:
    """Has the project show its backend's predictions to labelers, and returns the version that they must carry."""
    if not (backend := our_backend(label_studio, project)):
        raise InputError(f"Project {project} is not connected to clickmask. Run `clickmask connect {project}` first.")
    title = str(backend["title"])
    fields = {"show_collab_predictions": True, "model_version": title}
    label_studio.call("PATCH", f"/api/projects/{project}/", json=fields)
    return title


def _signatures(prediction: dict[str, Any]) -> set[object]:
    """Includes None if a person has added or changed a region."""
    return {
        None if entry.get("origin") == "prediction-changed" else (entry.get("meta") or {}).get("prelabel")
        for entry in prediction["result"] or ()
    }

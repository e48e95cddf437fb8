"""The parts of Label Studio's requests that we read. Everything else is ignored."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import AwareDatetime, BaseModel, BeforeValidator, Field, ValidationError

from clickmask.errors import InputError

MAX_CONTEXT_ENTRIES = 4000
MAX_POINTS = 100

# Percent of the image. A rotated box may reach past its edges.
Percent = Annotated[float, Field(ge=-1000, le=1000, allow_inf_nan=False)]
Side = Annotated[int, Field(ge=0, le=1_000_000)]  # Imported regions have 0 for an unknown size.


class Geometry(BaseModel, extra="allow"):
    """An entry's `value`. The extra keys hold its labels and pixels."""

    x: Percent | None = None
    y: Percent | None = None
    width: Percent | None = None
    height: Percent | None = None
    rotation: Annotated[float, Field(allow_inf_nan=False)] | None = None


class Entry(BaseModel, extra="allow"):
    """One item of a result list. A region has one for each control that says something about it."""

    id: Annotated[str, BeforeValidator(lambda value: str(value or ""))] = ""  # Imported ones can be numbers or null.
    type: str = ""
    from_name: str = ""
    to_name: str = ""
    value: Geometry = Geometry()
    original_width: Side | None = None
    original_height: Side | None = None
    item_index: Annotated[int, Field(ge=0)] | None = None
    is_positive: bool | None = None
    origin: str | None = None
    readonly: bool | None = None
    meta: dict[str, Any] | None = None


class Drawing(BaseModel):
    """A draft or an annotation. Its entries are checked only when needed: they can be many, and anything."""

    id: int | None = None
    task: int | None = None
    result: list[Any] | None = None
    user: str | int | None = None
    was_cancelled: bool | None = None
    updated_at: datetime | None = None

    def has_region(self, region_id: str) -> bool:
        return bool(region_id) and any(isinstance(it, dict) and it.get("id") == region_id for it in self.result or ())


class Prediction(BaseModel):
    model_version: str | None = None
    result: list[Any] | None = None


class Task(BaseModel):
    id: int = 0
    data: dict[str, Any]
    drafts: list[Drawing] | None = None
    annotations: list[Drawing] | None = None
    predictions: list[Prediction] | None = None

    @property
    def is_annotated(self) -> bool:
        return any(not annotation.was_cancelled for annotation in self.annotations or ())

    def has_prediction(self, model_version: str) -> bool:
        return any(prediction.model_version == model_version for prediction in self.predictions or ())


class Context(BaseModel):
    result: Annotated[list[Entry], Field(max_length=MAX_CONTEXT_ENTRIES)] | None = None


class Params(BaseModel):
    context: Context | None = None


class PredictRequest(BaseModel, coerce_numbers_to_str=True):
    tasks: list[Task]
    project: Annotated[str, Field(max_length=100)]
    label_config: str | None = None
    params: Params | None = None

    @property
    def context(self) -> Context | None:
        """None when a task was opened and nothing was drawn."""
        return self.params.context if self.params else None


class SetupRequest(BaseModel, coerce_numbers_to_str=True):
    project: str = ""


class ProjectInfo(BaseModel):
    id: int
    title: str | None = None
    created_at: AwareDatetime
    label_config: str | None = None
    sampling: str | None = None
    maximum_annotations: int | None = None
    min_annotations_to_start_training: int | None = None
    num_tasks_with_annotations: int | None = None
    total_annotations_number: int | None = None
    skipped_annotations_number: int | None = None

    @property
    def key(self) -> str:
        """As /predict spells it. A rebuilt Label Studio uses the numbers again, but not the times."""
        return f"{self.id}.{int(self.created_at.timestamp())}"

    @property
    def samples_by_uncertainty(self) -> bool:
        return self.sampling == "Uncertainty sampling"

    @property
    def trains_on_submit(self) -> bool:
        return bool(self.min_annotations_to_start_training)


class TaskNumber(BaseModel):
    id: Annotated[int, Field(ge=0, lt=2**53)]


class WebhookRequest(BaseModel):
    action: str
    tasks: list[TaskNumber] = []
    task: TaskNumber | list[TaskNumber] | None = None
    annotation: Drawing | list[Drawing] | None = None  # A list in ANNOTATIONS_CREATED, as `task` is.
    project: ProjectInfo | None = None

    @property
    def annotations(self) -> list[Drawing]:
        """Without skips."""
        annotations = [self.annotation] if isinstance(self.annotation, Drawing) else self.annotation or []
        return [annotation for annotation in annotations if not annotation.was_cancelled]


def parse_message[Message: BaseModel](content: object, kind: type[Message]) -> Message:
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        # Pydantic's own text would repeat the input, which can hold project secrets.
        fault = error.errors()[0]
        raise InputError(f"{'.'.join(map(str, fault['loc'])) or 'The request'}: {fault['msg']}.") from None


def project_number(key: str) -> int:
    """From a `ProjectInfo.key`. 0 if it is none, as a request's may be."""
    number = key.partition(".")[0]
    return int(number) if number.isdecimal() else 0

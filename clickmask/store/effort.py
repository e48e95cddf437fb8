"""How many clicks a project's accepted masks have really taken, day by day."""

from collections.abc import Iterable
from datetime import UTC, date, datetime
from pathlib import Path

from pydantic import BaseModel, Field

from clickmask.labelstudio.regions import Region
from clickmask.store.files import Stored, locked, read_record, write_record


class Day(BaseModel):
    masks: int = 0  # From clicks or pre-labels.
    clicks: int = 0  # That went into those. A box counts as one.
    by_hand: int = 0  # Further masks.


class Effort(Stored):
    title: str = ""  # The project's.
    days: dict[date, Day] = Field(default_factory=dict)

    @property
    def total(self) -> Day:
        return Day(**{name: sum(getattr(day, name) for day in self.days.values()) for name in Day.model_fields})


def read_effort(project_folder: Path) -> Effort:
    return read_record(project_folder / "effort.json", Effort) or Effort()


def add_annotation(project_folder: Path, title: str, regions: Iterable[Region]) -> None:
    objects = [region for region in regions if region.is_object]
    # The islands of one mask are separate polygons, with the same prompts.
    assisted = {frozenset(it.prompt_ids) or it.id: it for it in objects if "model_version" in (it.main.meta or {})}
    with locked(project_folder / "state.lock"):
        effort = read_effort(project_folder)
        effort.title, day = title, effort.days.setdefault(datetime.now(UTC).date(), Day())
        day.masks += len(assisted)
        day.clicks += sum(len(region.recorded_prompts) for region in assisted.values())
        day.by_hand += sum(region.is_hand_drawn for region in objects)
        write_record(project_folder / "effort.json", effort)

"""What pre-labels can look like."""

from enum import StrEnum

from pydantic import BaseModel


class Mode(StrEnum):
    INSTANCE = "instance"  # A region for each object.
    SEMANTIC = "semantic"  # A region for each label.
    PANOPTIC = "panoptic"  # A region for each label that is stuff, and for each other object.


class Style(BaseModel, frozen=True):
    mode: Mode = Mode.INSTANCE
    stuff: tuple[str, ...] = ()

    def merges(self, label: str) -> bool:
        return self.mode is Mode.SEMANTIC or (self.mode is Mode.PANOPTIC and label in self.stuff)


class Habits(BaseModel, frozen=True):
    """What a project's model has learned beside its weights."""

    tile_side: int  # In pixels.
    min_area: float
    redraws: bool = False  # Whether SAM's decoder draws the outlines.

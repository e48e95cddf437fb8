"""What an ML engineer can choose about a run."""

from enum import StrEnum

from pydantic import BaseModel, Field


class Kind(StrEnum):
    """A project has a model of each, with versions of its own."""

    CLICKS = "clicks"
    PRELABELS = "prelabels"


class RecipeName(StrEnum):
    SAM = "sam"
    RITM = "ritm"
    CLICKSAM = "clicksam"


DEFAULT_RECIPE = RecipeName.RITM
MAX_STEPS = 20_000


class TrainingOptions(BaseModel, extra="forbid"):
    kind: Kind = Kind.CLICKS
    recipe: RecipeName = DEFAULT_RECIPE  # For clicks.
    steps: int | None = Field(None, ge=1, le=MAX_STEPS)  # By default, according to the number of images.
    seed: int = Field(0, ge=0, le=2**32)

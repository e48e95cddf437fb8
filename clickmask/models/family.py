"""Where SAM and SAM 2.1 differ in how they frame an image."""

from enum import StrEnum

from clickmask.geometry import Size, Window

INPUT_SIDE = 1024
TOKENS_PER_SIDE = 64
LOGITS_SIDE = 256
GRID = Window(0, 0, LOGITS_SIDE, LOGITS_SIDE)
CELLS_PER_TOKEN = LOGITS_SIDE // TOKENS_PER_SIDE  # Along each side.


class Family(StrEnum):
    SAM = "sam"
    SAM2 = "sam2"

    @property
    def stored_bytes(self) -> int:
        """About how large an embedding is in Redis."""
        return 2**12 + (2**20 if self is Family.SAM else 2**22)

    def input_size(self, size: Size) -> Size:
        """How much of the encoder's square an image fills: SAM 2.1 stretches it, SAM scales it and pads."""
        if self is Family.SAM2:
            return Size(INPUT_SIDE, INPUT_SIDE)
        scale = INPUT_SIDE / max(size)
        return Size(*(max(1, int(side * scale + 0.5)) for side in size))

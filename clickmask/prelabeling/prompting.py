"""Many prompts on one embedding at once, each decoded in a window around it if its object fits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np
import torch

from clickmask.geometry import Floats, Mask, Window
from clickmask.models.decoder import MaskDecoder
from clickmask.models.embedding import Embedding
from clickmask.models.family import GRID
from clickmask.models.focus import Focus
from clickmask.models.sketch import Sketch
from clickmask.prompts import Box, Prompt
from clickmask.segmentation.predictor import to_tokens
from clickmask.segmentation.segmenter import GENEROSITY
from clickmask.segmentation.shaping import tidy
from clickmask.segmentation.view import View

_OUTSIDE = -10


@dataclass(frozen=True)
class Reading:
    """One candidate for one prompt."""

    view: View
    window: Window  # The cells that `logits` cover.
    logits: Floats
    score: float
    cells: Mask

    @property
    def overflows(self) -> bool:
        """Whether it goes on beyond its window."""
        reach = self.cells.window.grown(1) & self.view.cells.window
        return not self.cells.is_empty and reach & self.window != reach

    @property
    def stability(self) -> float:
        """How little it changes when the threshold moves by one logit either way."""
        return int(np.count_nonzero(self.logits > 1)) / (int(np.count_nonzero(self.logits > -1)) or 1)

    def to_mask(self) -> Mask:
        logits = np.full(GRID.size, _OUTSIDE, np.float32)
        logits[self.window.slices] = self.logits + GENEROSITY
        return self.view.to_mask(tidy(logits, [], self.view))


def batch_size(decoder: MaskDecoder, side: int | None) -> int:
    """On a CPU, what fits its caches."""
    return 64 if decoder.grid.is_cuda else max(1, 4096 // (side or 64) ** 2)


@torch.inference_mode()
def read_prompts(
    decoder: MaskDecoder,
    embedding: Embedding,
    view: View,
    prompts: Sequence[Sequence[Prompt]],
    side: int | None,
    min_score: float = -np.inf,
) -> Iterator[list[Reading]]:
    """The four candidates of each prompt list. Those are equally long and alike in kind.

    With `side`, only that many tokens around each first prompt are decoded. Candidates under `min_score` may be rough.
    """
    device, count = decoder.grid.device, batch_size(decoder, side)
    for batch in batched(prompts, count, strict=False):
        points_xy, kinds = zip(*(to_tokens(each, view) for each in batch), strict=True)
        focus = Focus.around([_centre(each[0], view) for each in batch], side, device) if side else None
        inputs = (
            torch.from_numpy(np.stack(points_xy)).to(device),
            torch.tensor(kinds, device=device),
            None,
            torch.zeros(len(batch), dtype=torch.long, device=device),
        )
        if focus or device.type != "cpu":
            logits, scores = decoder(focus.cut([embedding] * len(batch)) if focus else embedding, *inputs, focus)
        else:
            sketch = Sketch(decoder, embedding, *inputs)
            drawn = [sketch.logits(index, is_rough=bool(it < min_score)) for index, it in enumerate(sketch.scores)]
            logits, scores = torch.from_numpy(np.stack(drawn))[None], sketch.scores[None]
        windows = focus.windows if focus else [GRID] * len(batch)
        for window, candidates, merits in zip(windows, logits.cpu().numpy(), scores.tolist(), strict=True):
            shown = window & view.cells.window
            yield [
                Reading(view, shown, part, score, Mask.from_bits(part > 0, shown.left, shown.top))
                for part, score in zip(candidates[:, : shown.height, : shown.width].copy(), merits, strict=True)
            ]


def _centre(prompt: Prompt, view: View) -> tuple[float, float]:
    return view.to_cells(*(prompt.window.centre if isinstance(prompt, Box) else (prompt.x, prompt.y)))

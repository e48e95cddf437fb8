"""Finds what was left unmarked, so that a partly annotated image does not teach that it is background.

A tiny classifier tells marked cells from unmarked ones, with as many of each from every image. It cannot learn which
objects happened to be marked, so it scores all of them alike, however few are.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clickmask.models.family import LOGITS_SIDE
from clickmask.prelabeling.sheets import Sheet

_SAMPLES = 30_000
_STEPS_PER_SHEET, _MAX_STEPS, _BATCH = 17, 200, 1024
_MARGIN_CELLS = 2
_TOLERATED = 0.15  # Lookalikes of this share of the marked area are taken for the scout's own mistakes.
_DOUBTFUL_LOGIT = -0.5


class Scout:
    def __init__(self, sheets: Sequence[Sheet]) -> None:
        cells, answers, each = [], [], _SAMPLES // (2 * len(sheets)) + 1
        for sheet in sheets:
            for answer, where in enumerate((_unmarked(sheet), _marked(sheet))):
                if len(spots := where.nonzero()):
                    rows, columns = spots[torch.randint(len(spots), (each,))].T
                    cells.append(_features_at(sheet, rows, columns))
                    answers.append(cells[-1].new_full((each,), answer))
        inputs, wanted = torch.cat(cells), torch.cat(answers)
        self._mean, self._spread = inputs.mean(dim=0), inputs.std(dim=0) + 1e-3
        self._network = nn.Sequential(nn.Linear(inputs.shape[1], 16), nn.ReLU(), nn.Linear(16, 1)).to(inputs.device)
        optimizer = torch.optim.AdamW(self._network.parameters(), 3e-3, weight_decay=1)
        # With few images it would in time learn the marked objects by heart.
        for batch in torch.randint(len(inputs), (min(_STEPS_PER_SHEET * len(sheets), _MAX_STEPS), _BATCH)):
            optimizer.zero_grad()
            F.binary_cross_entropy_with_logits(self._logits(inputs[batch]), wanted[batch]).backward()
            optimizer.step()

    @torch.no_grad()
    def withhold_unmarked(self, sheets: Sequence[Sheet]) -> bool:
        """If the image of `sheets` seems only partly annotated, all that may be an object stops being `known`."""
        logits = torch.stack([self._survey(sheet) for sheet in sheets])
        marked, unmarked = (torch.stack(list(map(where, sheets))) for where in (_marked, _unmarked))
        typical = logits[marked].median().clamp(min=0) if marked.any() else 0
        if 2 * (logits[unmarked] > typical).sum() <= _TOLERATED * marked.sum():
            return False
        doubtful = _grown((logits > _DOUBTFUL_LOGIT) & unmarked, _MARGIN_CELLS) & ~marked
        for sheet, cells in zip(sheets, doubtful, strict=True):
            sheet.known *= ~cells
        return True

    def _survey(self, sheet: Sheet) -> Tensor:
        rows, columns = torch.cartesian_prod(*[torch.arange(LOGITS_SIDE, device=sheet.known.device)] * 2).T
        logits = self._logits(_features_at(sheet, rows, columns)).view(1, LOGITS_SIDE, LOGITS_SIDE)
        return F.avg_pool2d(logits, 3, 1, 1, count_include_pad=False)[0]

    def _logits(self, features: Tensor) -> Tensor:
        logits: Tensor = self._network((features - self._mean) / self._spread)[:, 0]
        return logits


def _marked(sheet: Sheet) -> Tensor:
    return sheet.classes[0] < 0.5  # With or without a known label.


def _unmarked(sheet: Sheet) -> Tensor:
    """Well away from any mark."""
    return ~_grown(_marked(sheet)[None], _MARGIN_CELLS)[0] & (sheet.known[0] > 0.5)


def _grown(cells: Tensor, margin: int) -> Tensor:
    return F.max_pool2d(cells.float(), 2 * margin + 1, 1, margin) > 0


def _features_at(sheet: Sheet, rows: Tensor, columns: Tensor) -> Tensor:
    levels = ((level.permute(1, 2, 0), LOGITS_SIDE // level.shape[-1]) for level in sheet.features)
    return torch.cat([level[rows // step, columns // step] for level, step in levels], dim=1).float()

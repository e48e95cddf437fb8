"""One round of a batch: its prompts are decoded, and the loss leaves its gradients in the decoder."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from clickmask.geometry import Mask
from clickmask.models.decoder import MaskDecoder
from clickmask.models.embedding import Embedding
from clickmask.models.family import GRID
from clickmask.models.focus import Focus
from clickmask.models.graphs import Replayed
from clickmask.models.prompt_encoder import PointKind
from clickmask.prompts import Point
from clickmask.segmentation.predictor import to_tokens
from clickmask.segmentation.segmenter import GENEROSITY
from clickmask.segmentation.view import View
from clickmask.training.episodes import Batch
from clickmask.training.recipes import Recipe

_DROPOUT = 0.1
_DECIDED_WEIGHT = 0.5


class Rounds:
    def __init__(self, decoder: MaskDecoder, recipe: Recipe) -> None:
        self._decoder, self._recipe = decoder, recipe
        self._view = View(GRID, decoder.family)
        self._run = Replayed(self._learn, decoder.grid.device)
        # Every graph writes to these same gradients.
        for parameter in decoder.parameters():
            parameter.grad = torch.zeros_like(parameter)

    def play(self, batch: Batch) -> None:
        episodes, focus = batch.episodes, batch.focus
        for episode in episodes:
            episode.prompt(self._recipe)
        tokens = [to_tokens(episode.prompts, self._view) for episode in episodes]
        embeddings = [episode.lesson.embedding for episode in episodes]
        shown_to = list(zip(episodes, batch.windows, strict=True))
        is_ambiguous = batch.logits is None and isinstance(episodes[0].prompts[0], Point)
        (logits,) = self._run(
            pad_sequence([torch.from_numpy(xy) for xy, _ in tokens], batch_first=True),
            pad_sequence([torch.tensor(kinds) for _, kinds in tokens], True, PointKind.PADDING),
            batch.logits,
            torch.tensor([episode.label for episode in episodes]),
            torch.from_numpy(np.stack([it.target.coverage[at.slices] for it, at in shown_to])),
            torch.from_numpy(np.stack([~it.target.truth.ignored.within(at) for it, at in shown_to])),
            torch.tensor([episode.label_decides for episode in episodes]) if is_ambiguous else None,
            *((focus.tokens, focus.log_weights) if focus else (None, None)),
            *(focus.cut(embeddings) if focus else Embedding.stack(embeddings)).tensors.values(),
        )
        batch.logits, batch.rounds_left = logits.clone(), batch.rounds_left - 1
        for (episode, window), bits in zip(shown_to, (logits > -GENEROSITY).cpu().numpy(), strict=True):
            episode.mask = Mask.from_bits(bits, window.left, window.top)

    def _learn(
        self,
        points_xy: Tensor,
        kinds: Tensor,
        previous: Tensor | None,
        labels: Tensor,
        coverage: Tensor,
        counted: Tensor,
        label_decides: Tensor | None,
        focused_tokens: Tensor | None,
        log_weights: Tensor,
        *features: Tensor,
    ) -> list[Tensor]:
        """Returns the logits that a labeler would be shown."""
        embedding = Embedding(*features).to(labels.device, torch.float32)
        # Cached embeddings cannot be flipped or recoloured, so noise stands in for augmentation.
        embedding = replace(embedding, tokens=F.dropout(embedding.tokens, _DROPOUT))
        focus = None if focused_tokens is None else Focus(focused_tokens, log_weights)
        logits, scores = self._decoder(embedding, points_xy, kinds, previous, labels, focus)
        loss, shown = self._loss(logits, scores, coverage / 255, counted, label_decides)
        self._decoder.zero_grad(set_to_none=False)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._decoder.parameters(), 1)
        return [shown.detach()]

    def _loss(
        self, logits: Tensor, scores: Tensor, wanted: Tensor, counted: Tensor, label_decides: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        given, true = (logits > -GENEROSITY) & counted[:, None], wanted[:, None] > 0.5
        ious = (given & true).sum((2, 3)) / (given | true).sum((2, 3))
        loss = F.l1_loss(scores, ious)
        if label_decides is None:
            return loss + self._recipe.loss(logits[:, 0] + GENEROSITY, wanted, counted).mean(), logits[:, 0]

        # A lone click is ambiguous, so only the best of its three readings is taught.
        # Where the label says which is meant, all three are. Scores alone would take far longer to learn that.
        readings = logits[:, 1:]
        losses = self._recipe.loss(readings + GENEROSITY, wanted[:, None].expand_as(readings), counted[:, None])
        taught = losses.gather(1, ious[:, 1:].argmax(dim=1, keepdim=True))[:, 0]
        shown = readings.take_along_dim(scores[:, 1:].argmax(dim=1)[:, None, None, None], dim=1)[:, 0]
        return loss + (taught + _DECIDED_WEIGHT * label_decides * losses.sum(dim=1)).mean(), shown

"""The light half: an embedding and prompts to four candidate masks. One network for SAM and SAM 2.1."""

from collections.abc import Sequence
from typing import NamedTuple

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clickmask.models.attention import WIDTH, Mlp, PromptLinear, TwoWayTransformer
from clickmask.models.checkpoint import ENCODER_PREFIXES, Checkpoint
from clickmask.models.device import Hardware
from clickmask.models.embedding import Embedding, ungroup
from clickmask.models.family import CELLS_PER_TOKEN, TOKENS_PER_SIDE, Family
from clickmask.models.focus import Focus
from clickmask.models.prompt_encoder import PromptEncoder
from clickmask.models.runtime import small_product
from clickmask.models.splitting import CellSplitter

CANDIDATES = 4

# Our names are those of SAM 2.1 on the hub. These are SAM's, on the hub and in Meta's files.
_RENAMES = {
    r"^mask_decoder\.": "",
    r"^shared_image_embedding\.positional_embedding$": "prompt_encoder.frequencies",
    r"pe_layer\.positional_encoding_gaussian_matrix$": "frequencies",
    r"point_embed(?:dings)?\.(\d)\.weight$": r"point_embed.weight#\1",
    r"mask_downscaling\.0": "mask_embed.conv1",
    r"mask_downscaling\.1": "mask_embed.layer_norm1",
    r"mask_downscaling\.3": "mask_embed.conv2",
    r"mask_downscaling\.4": "mask_embed.layer_norm2",
    r"mask_downscaling\.6": "mask_embed.conv3",
    r"output_upscaling\.0": "upscale_conv1",
    r"output_upscaling\.1": "upscale_layer_norm",
    r"output_upscaling\.3": "upscale_conv2",
    r"\.out_proj\.": ".o_proj.",
    r"\.lin1\.": ".proj_in.",
    r"\.lin2\.": ".proj_out.",
    r"\.norm(\d|_final_attn)": r".layer_norm\1",
}
_META_HEAD_RENAMES = {
    r"(head|mlps\.\d)\.layers\.0": r"\1.proj_in",
    r"(head|mlps\.\d)\.layers\.1": r"\1.layers.0",
    r"(head|mlps\.\d)\.layers\.2": r"\1.proj_out",
}
_STACKING = {r"mlps\.(\d)\.(.*)": r"mlps.\2#\1"}


class CandidateLinear(nn.Linear):
    """A layer for each candidate, stacked: (batch, 4, in) to (batch, 4, out)."""

    def __init__(self, width_in: int, width_out: int) -> None:
        super().__init__(width_in, CANDIDATES * width_out)

    def forward(self, tokens: Tensor) -> Tensor:
        return small_product(self._multiply, tokens)

    def _multiply(self, tokens: Tensor) -> Tensor:
        weights, biases = self.weight.view(CANDIDATES, -1, self.in_features), self.bias.view(CANDIDATES, 1, -1)
        return torch.baddbmm(biases, tokens.transpose(0, 1), weights.mT).transpose(0, 1)


class Attended(NamedTuple):
    """What is left of prompts and image once they have attended to each other."""

    image: Tensor  # (batch, tokens, 256)
    weights: Tensor  # (batch, 4, 32): each candidate weighs the upscaled features its own way.
    scores: Tensor  # (batch, 4)


class MaskDecoder(nn.Module):
    grid: Tensor

    def __init__(self, family: Family, labels: Sequence[str] = ()) -> None:
        super().__init__()
        self.family = family
        self.labels = tuple(labels)
        self.prompt_encoder = PromptEncoder()
        self.obj_score_token = nn.Embedding(1, WIDTH) if family is Family.SAM2 else None
        self.iou_token = nn.Embedding(1, WIDTH)
        self.mask_tokens = nn.Embedding(CANDIDATES, WIDTH)
        self.transformer = TwoWayTransformer()
        self.upscale_conv1 = CellSplitter(WIDTH, 64)
        self.upscale_layer_norm = nn.LayerNorm(64, eps=1e-6)
        self.upscale_conv2 = CellSplitter(64, 32)
        self.output_hypernetworks_mlps = Mlp(WIDTH, 32, 1, CandidateLinear)
        self.iou_prediction_head = Mlp(WIDTH, CANDIDATES, 1, PromptLinear)
        # Added to the output tokens, so that a label can change what a click means.
        self.label_embed = nn.Parameter(torch.zeros(len(labels), (1 + CANDIDATES) * WIDTH))

    @classmethod
    def load(cls, checkpoint: Checkpoint, hardware: Hardware, labels: Sequence[str] = ()) -> MaskDecoder:
        """The base model. `labels` make no difference until it is trained."""
        decoder = cls(checkpoint.family, labels)
        is_from_meta = "mask_decoder.iou_prediction_head.layers.2.weight" in checkpoint.tensors
        renames = _RENAMES | (_META_HEAD_RENAMES if is_from_meta else {}) | _STACKING
        checkpoint.load_into(decoder, renames, {"label_embed": decoder.label_embed.detach()}, ENCODER_PREFIXES)
        return decoder._placed(hardware.device)

    def with_weights(self, data: bytes, labels: Sequence[str]) -> MaskDecoder:
        """Another of this family and on this device. `data` come from `to_bytes`."""
        decoder = MaskDecoder(self.family, labels)
        decoder.load_state_dict(safetensors.torch.load(data))
        return decoder._placed(self.grid.device)

    def to_bytes(self) -> bytes:
        parameters = dict(self.named_parameters())
        stored = {name: it.half() if name in parameters else it for name, it in self.state_dict().items()}
        return safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in stored.items()})

    def label_index(self, label: str | None) -> int:
        """0 for none, and for one that the model has not seen."""
        return 1 + self.labels.index(label) if label in self.labels else 0

    def _placed(self, device: torch.device) -> MaskDecoder:
        self.register_buffer("grid", self.prompt_encoder.grid(), persistent=False)
        for splitter in (self.upscale_conv1, self.upscale_conv2):
            splitter.lay_out()
        return self.to(device)

    def forward(
        self,
        embedding: Embedding,
        points_xy: Tensor,
        kinds: Tensor,
        previous_logits: Tensor | None,
        labels: Tensor,
        focus: Focus | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Returns logits (batch, 4, 256, 256) and predicted IoU (batch, 4).

        Candidate 0 is SAM's answer to unambiguous prompts; 1 to 3 are its alternatives for a single click.
        The embedding's batch is either that of the prompts or one. `labels` come from `label_index`.
        With a `focus`, the embedding is its `cut`, and all logits cover just its windows.
        """
        image, weights, scores = self.attend(embedding, points_xy, kinds, previous_logits, labels, focus)
        side = focus.side if focus else TOKENS_PER_SIDE
        features = self.upscale(image[:, : side**2], embedding.detail_128, embedding.detail_256)
        logits = ungroup((weights @ features.mT).flatten(0, 1), side, CELLS_PER_TOKEN * side)
        return logits.view(-1, CANDIDATES, *logits.shape[1:3]), scores

    def attend(
        self,
        embedding: Embedding,
        points_xy: Tensor,
        kinds: Tensor,
        previous_logits: Tensor | None,
        labels: Tensor,
        focus: Focus | None = None,
        projected: Tensor | None = None,
    ) -> Attended:
        """All of `forward` but the upscaling. `projected`, from `project`, spares some of it for one first prompt."""
        # Tokens: the outputs, then the prompts.
        tables = (self.obj_score_token, self.iou_token, self.mask_tokens)
        outputs = torch.cat([table.weight for table in tables if table is not None])
        points = self.prompt_encoder.embed_points(points_xy, kinds)
        tokens = torch.cat([outputs.expand(len(points), -1, -1), points], dim=1)
        read = slice(len(outputs) - CANDIDATES - 1, len(outputs))
        if self.labels:
            tokens[:, read] += F.embedding(labels, F.pad(self.label_embed, (0, 0, 1, 0))).view(len(points), -1, WIDTH)

        hint = self.prompt_encoder.embed_logits(previous_logits, embedding.tokens.shape[1])
        image = (embedding.tokens + hint).expand(len(points), -1, -1)
        grid, log_weights = (F.embedding(focus.tokens, self.grid), focus.log_weights) if focus else (self.grid, None)
        tokens, image = self.transformer(tokens, image, grid, log_weights, read, projected)

        weights = self.output_hypernetworks_mlps(tokens[:, 1:])
        scores = self.iou_prediction_head(tokens[:, 0])
        return Attended(image, weights, scores.sigmoid() if self.family is Family.SAM2 else scores)

    def project(self, embedding: Embedding) -> Tensor:
        """The part of `attend` that only earlier logits change."""
        image = embedding.tokens[0] + self.prompt_encoder.no_mask_embed.weight
        return self.transformer.first.project(image, image + self.grid)

    def upscale(self, image: Tensor, detail_128: Tensor | None = None, detail_256: Tensor | None = None) -> Tensor:
        """Each token becomes 4×4 cells of 32 features."""
        features = F.gelu(self.upscale_layer_norm(self.upscale_conv1.split(image, detail_128)))
        return F.gelu(self.upscale_conv2.split(features, detail_256))

    def upscale_one_cell(self, image: Tensor, embedding: Embedding) -> Tensor:
        """Of each token's 4×4 cells, just one in the middle."""
        features = F.gelu(self.upscale_layer_norm(self.upscale_conv1.one_cell(image, embedding.detail_128, 3)))
        detail_256 = None if embedding.detail_256 is None else embedding.detail_256[:, 3::4]
        return F.gelu(self.upscale_conv2.one_cell(features, detail_256, 0))

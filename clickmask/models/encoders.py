"""The heavy half: pixels to an embedding."""

import re
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from clickmask.geometry import Size, Window
from clickmask.models.checkpoint import DECODER_PREFIXES, Checkpoint
from clickmask.models.device import Hardware
from clickmask.models.embedding import Embedding, group_by_token, packed_to_bytes
from clickmask.models.family import INPUT_SIDE, Family
from clickmask.models.graphs import Replayed
from clickmask.models.hiera import Hiera

_MEAN = (123.675, 116.28, 103.53)
_STD = (58.395, 57.12, 57.375)

_VIT_BY_WIDTH = {768: "vit_b", 1024: "vit_l", 1280: "vit_h"}
_VIT_RENAMES = {
    r"^(vision|image)_encoder\.": "vit.",
    r"^vit\.layers\.": "vit.blocks.",
    r"neck\.conv1": "neck.0",
    r"neck\.layer_norm1": "neck.1",
    r"neck\.conv2": "neck.2",
    r"neck\.layer_norm2": "neck.3",
    r"layer_norm": "norm",
    r"patch_embed\.projection": "patch_embed.proj",
}
_HIERA_RENAMES = {r"^vision_encoder\.(neck\.)?": "", r"^mask_decoder\.conv_s": "conv_s", r"\.(mlp|patch_embed)\.": "."}


class ChannelNorm(nn.LayerNorm):
    """segment-anything's own squares its input, which can overflow in float16."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class SamEncoder(nn.Module):
    def __init__(self, checkpoint: Checkpoint) -> None:
        from segment_anything import sam_model_registry

        super().__init__()
        widths = [value.shape[-1] for key, value in checkpoint.tensors.items() if key.endswith(".pos_embed")]
        if not widths or widths[0] not in _VIT_BY_WIDTH:
            raise checkpoint.mismatch("its encoder is none of ViT-B, ViT-L and ViT-H")
        with torch.device("meta"):
            self.vit = sam_model_registry[_VIT_BY_WIDTH[widths[0]]]().image_encoder
            self.vit.neck[1], self.vit.neck[3] = ChannelNorm(256, eps=1e-6), ChannelNorm(256, eps=1e-6)
        checkpoint.load_into(self, _VIT_RENAMES, skipped_prefixes=DECODER_PREFIXES)

    def forward(self, pixels: Tensor) -> Embedding:
        return Embedding(group_by_token(self.vit(pixels).permute(0, 2, 3, 1)))


class Sam2Encoder(nn.Module):
    """Hiera, its feature pyramid, and the two projections that the reference keeps in its decoder."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        with torch.device("meta"):
            self.backbone = Hiera(checkpoint.config["vision_config"]["backbone_config"])
            self.convs = nn.ModuleList(nn.Conv2d(width, 256, 1) for width in reversed(self.backbone.widths))
            self.conv_s0 = nn.Conv2d(256, 32, 1)
            self.conv_s1 = nn.Conv2d(256, 64, 1)
            self.no_memory_embedding = nn.Parameter(torch.zeros(1, 1, 256))
        checkpoint.load_into(self, _HIERA_RENAMES, skipped_prefixes=DECODER_PREFIXES)

    def forward(self, pixels: Tensor) -> Embedding:
        at_256, at_128, at_64, at_32 = self.backbone(pixels)
        from_32, from_64, from_128, from_256 = self.convs
        coarse = _project(at_32, from_32)[:, :, None, :, None].expand(-1, -1, 2, -1, 2, -1).reshape(-1, 64, 64, 256)
        return Embedding(
            tokens=group_by_token(_project(at_64, from_64) + coarse) + self.no_memory_embedding,
            detail_128=group_by_token(_project(at_128, from_128, self.conv_s1)),
            detail_256=group_by_token(_project(at_256, from_256, self.conv_s0)).reshape(len(pixels), -1, 128),
        )


def _project(features: Tensor, first: nn.Module, second: nn.Module | None = None) -> Tensor:
    """Applies one or two 1×1 convolutions to channels-last features, as one matrix product."""
    weight, bias = first.get_parameter("weight").flatten(1), first.get_parameter("bias").flatten()
    if second is not None:
        outer, outer_bias = second.parameters()
        weight, bias = outer.flatten(1) @ weight, outer.flatten(1) @ bias + outer_bias
    return F.linear(features, weight, bias)


class Prepared(NamedTuple):
    pixels: Tensor  # (1024, 1024, 3) bytes
    filled: Tensor  # The width and height of the part that shows the image.


class ImageEncoder:
    def __init__(self, checkpoint: Checkpoint, hardware: Hardware) -> None:
        self.family = checkpoint.family
        self.digest = checkpoint.digest
        self.fingerprint = checkpoint.fingerprint
        self.hardware = hardware
        network = SamEncoder(checkpoint) if self.family is Family.SAM else Sam2Encoder(checkpoint)
        self._network = network.to(hardware.device, hardware.dtype).eval()
        self._mean, self._std = torch.tensor([_MEAN, _STD], device=hardware.device)
        # segment-anything's attention copies indexes from the CPU, which a graph cannot hold.
        self._run = Replayed(self._packed, hardware.device, enabled=self.family is Family.SAM2)

    def between_blocks(self, callback: Callable[[], None]) -> None:
        """Calls `callback` a dozen times or more during each run. It may run this encoder itself."""
        for name, module in self._network.named_modules():
            if re.fullmatch(r"\w+\.blocks\.\d+", name):
                module.register_forward_pre_hook(lambda *_: callback())

    def prepare(self, image: Image.Image, crop: Window | None = None) -> Prepared:
        """Resizes an RGB image, or the `crop` of it. Any thread may call this."""
        size = self.family.input_size(crop.size if crop else Size(*image.size))
        pixels = torch.empty(INPUT_SIDE, INPUT_SIDE, 3, dtype=torch.uint8, pin_memory=self.hardware.is_cuda)
        pixels.numpy()[size.window.slices] = image.resize(size, Image.Resampling.BILINEAR, box=crop)
        return Prepared(pixels, torch.tensor(size, pin_memory=self.hardware.is_cuda))

    @torch.inference_mode()
    def start(self, prepared: Prepared) -> Callable[[], bytes]:
        """Returns a function that gives the embedding as it is stored. A GPU works on until that is called."""
        parts = [part.to("cpu", non_blocking=self.hardware.is_cuda) for part in self._run(*prepared)]
        copied = torch.cuda.current_stream(self.hardware.device).record_event() if self.hardware.is_cuda else None

        def finish() -> bytes:
            if copied:
                copied.synchronize()
            return packed_to_bytes(parts)

        return finish

    def embed(self, image: Image.Image, crop: Window | None = None) -> Embedding:
        """As a backend would get it from the cache."""
        return Embedding.from_bytes(self.start(self.prepare(image, crop))(), self.hardware)

    @torch.inference_mode()
    def exact(self, pixels: Tensor, filled: Tensor) -> Embedding:
        """Before it is rounded for the cache."""
        steps = torch.arange(INPUT_SIDE, device=pixels.device)
        is_image = (steps[:, None, None] < filled[1]) & (steps[:, None] < filled[0])
        normalised = ((pixels - self._mean) / self._std * is_image).to(self.hardware.dtype)
        embedding: Embedding = self._network(normalised[None].permute(0, 3, 1, 2))
        return embedding

    def _packed(self, pixels: Tensor, filled: Tensor) -> list[Tensor]:
        return self.exact(pixels, filled).packed()

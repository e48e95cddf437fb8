"""Checkpoints that would give wrong masks are refused."""

import re
from dataclasses import replace

import pytest
import torch

from clickmask.errors import SettingsError
from clickmask.models.decoder import MaskDecoder
from clickmask.models.encoders import ImageEncoder

QKV = "vision_encoder.backbone.blocks.0.attn.qkv"


@pytest.mark.parametrize(
    ("load", "key"),
    [
        (MaskDecoder.load, "mask_decoder.hf_token.weight"),
        (MaskDecoder.load, "mask_decoder.transformer.layers.0.self_attn.q_proj.lora_A.default.weight"),
        (MaskDecoder.load, "adapter.weight"),
        (ImageEncoder, f"{QKV}.lora_A.default.weight"),
        (ImageEncoder, "adapter.weight"),
    ],
)
def test_an_unused_key_is_refused_by_name(checkpoint, hardware, load, key):
    with pytest.raises(SettingsError, match=f"does not use.*{re.escape(key)}"):
        load(replace(checkpoint, tensors={**checkpoint.tensors, key: torch.zeros(1)}), hardware)


def test_layers_wrapped_by_lora_are_reported_as_unused_keys_with_their_count(checkpoint, hardware):
    tensors = {key.replace(".qkv.", ".qkv.base_layer."): tensor for key, tensor in checkpoint.tensors.items()}
    with pytest.raises(SettingsError, match=f"does not use 24 of its keys.*{QKV}.base_layer.bias"):
        ImageEncoder(replace(checkpoint, tensors=tensors), hardware)

"""segment-anything's own model, which tests and benchmarks compare with."""

from segment_anything import sam_model_registry
from segment_anything.modeling import Sam

from clickmask.models.checkpoint import Checkpoint

_HUB_TO_META = {
    r"^vision_encoder\.layers": "image_encoder.blocks",
    r"^vision_encoder": "image_encoder",
    r"neck\.conv1": "neck.0",
    r"neck\.layer_norm1": "neck.1",
    r"neck\.conv2": "neck.2",
    r"neck\.layer_norm2": "neck.3",
    r"patch_embed\.projection": "patch_embed.proj",
    r"mask_embed\.conv(\d)": lambda it: f"mask_downscaling.{3 * int(it[1]) - 3}",
    r"mask_embed\.layer_norm(\d)": lambda it: f"mask_downscaling.{3 * int(it[1]) - 2}",
    r"upscale_conv(\d)": lambda it: f"output_upscaling.{3 * int(it[1]) - 3}",
    r"upscale_layer_norm": "output_upscaling.1",
    r"layer_norm": "norm",
    r"point_embed\.(\d)": r"point_embeddings.\1",
    r"^shared_image_embedding.*": "prompt_encoder.pe_layer.positional_encoding_gaussian_matrix",
    r"(head|mlps\.\d)\.layers\.0": r"\1.layers.1",
    r"proj_in": "layers.0",
    r"proj_out": "layers.2",
}


def reference_sam(checkpoint: Checkpoint | None) -> Sam:
    """ViT-B with the weights of facebook/sam-vit-base, or with random ones, which take the same time."""
    sam = sam_model_registry["vit_b"]()
    if checkpoint:
        checkpoint.load_into(sam, _HUB_TO_META)
    return sam

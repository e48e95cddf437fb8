"""Finds a model's weights: on the Hugging Face hub, in a folder, or in a file of Meta's."""

import hashlib
import json
import logging
import pickle
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors.torch
import torch
from huggingface_hub import errors as hub_errors
from torch import Tensor, nn

from clickmask.errors import SettingsError, UnavailableError
from clickmask.models.embedding import FORMAT
from clickmask.models.family import Family
from clickmask.settings import model_name

log = logging.getLogger(__name__)

ENCODER_PREFIXES = ("vision_encoder.", "image_encoder.", "no_memory_embedding", "mask_decoder.conv_s")
DECODER_PREFIXES = ("prompt_encoder.", "mask_decoder.", "shared_image_embedding.")
_IGNORED_PREFIXES = (
    "prompt_encoder.shared_embedding.",  # Tied to shared_image_embedding.
    # SAM 2.1 uses the rest only to track objects in videos.
    "mask_decoder.pred_obj_score_head.",
    "mask_downsample.",
    "memory_attention.",
    "memory_encoder.",
    "memory_temporal_positional_encoding",
    "no_memory_positional_encoding",
    "no_object_pointer",
    "object_pointer_proj.",
    "occlusion_spatial_embedding_parameter",
    "temporal_positional_encoding_projection_layer.",
)
_MAX_LISTED_KEYS = 5
_RETRY_SECONDS = 10
_HUB_FILES = ("config.json", "model.safetensors")
_CHOICES = (
    "CLICKMASK_MODEL takes a hub name (facebook/sam2.1-hiera-tiny, -small, -base-plus or -large; "
    "facebook/sam-vit-base, -large or -huge), a folder with such a model's config.json and "
    "model.safetensors, or the .pth file of SAM ViT-B, ViT-L or ViT-H."
)


@dataclass(frozen=True)
class Checkpoint:
    name: str
    family: Family
    digest: str
    tensors: Mapping[str, Tensor]
    config: Mapping[str, Any]

    @property
    def fingerprint(self) -> str:
        """Equal fingerprints give equal embeddings."""
        return f"{self.digest}.{FORMAT}"

    def load_into(
        self,
        module: nn.Module,
        renames: Mapping[str, str],
        extra: Mapping[str, Tensor] | None = None,
        skipped_prefixes: tuple[str, ...] = (),
    ) -> None:
        """Fills every parameter of `module`. `renames` maps patterns in our keys to the module's names.

        `skipped_prefixes` match the keys that another module loads. Any other unused key is an error, since the
        model would compute something else than what was trained.
        """
        wanted = module.state_dict()
        found, unused_keys = dict(extra or {}), []
        for key, tensor in self.tensors.items():
            name = key
            for pattern, replacement in renames.items():
                name = re.sub(pattern, replacement, name)
            if name.partition("#")[0] in wanted:
                found[name] = tensor
            elif not key.startswith(skipped_prefixes + _IGNORED_PREFIXES):
                unused_keys.append(key)
        if unused_keys:
            raise self.mismatch(
                f"the model does not use {len(unused_keys)} of its keys, such as "
                f"{', '.join(sorted(unused_keys)[:_MAX_LISTED_KEYS])}. Merge LoRA adapters into the base weights "
                "first; variants with more layers, such as HQ-SAM, are not supported"
            )
        # What is numbered in the checkpoint may be one table in the module.
        for table in {key.rpartition("#")[0] for key in found if "#" in key}:
            found[table] = torch.cat([found[key] for key in sorted(found) if key.startswith(f"{table}#")])
        for key, tensor in wanted.items():
            if key not in found or found[key].shape != tensor.shape:
                raise self.mismatch(f"{key} is missing or has another shape")
        module.load_state_dict({key: found[key].float().clone() for key in wanted}, assign=True)

    def mismatch(self, detail: str) -> SettingsError:
        return SettingsError(f"{self.name} is not a model that clickmask knows: {detail}. {_CHOICES}")


def open_checkpoint(model: str, weights_dir: Path) -> Checkpoint:
    """Downloads a hub model into `weights_dir` unless it is there already."""
    local = next((path for path in (Path(model).expanduser(), weights_dir / model) if path.exists()), None)
    try:
        if local and local.is_file():
            return _from_meta_file(local)
        config, weights = (local / file if local else _download(model, file, weights_dir) for file in _HUB_FILES)
        return _from_hub_files(model_name(model), config, weights)
    except (
        OSError,
        ValueError,
        RuntimeError,
        EOFError,
        pickle.PickleError,
        safetensors.SafetensorError,
    ) as error:
        reason = str(error).partition("\n")[0][:200] or "the file is cut short"
        raise SettingsError(f"Cannot read the model {model}: {reason}. {_CHOICES}") from error


def wait_for_checkpoint(model: str, weights_dir: Path, on_problem: Callable[[str], None]) -> Checkpoint:
    """Like `open_checkpoint`, but outlasts a network that is down."""
    while True:
        try:
            return open_checkpoint(model, weights_dir)
        except UnavailableError as error:
            log.warning("%s Trying again in %d s.", error, _RETRY_SECONDS)
            on_problem(str(error))
            time.sleep(_RETRY_SECONDS)


def _download(repository: str, file: str, weights_dir: Path) -> Path:
    cache = weights_dir / "hub"
    if repository.endswith((".pth", ".pt")):
        raise FileNotFoundError("there is no such file")
    # A copy on disk wins, so that a start needs no network and a new upload changes no mask.
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, file, cache), str):
        return Path(cached)
    log.info("Downloading %s of %s into %s", file, repository, weights_dir)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, file, cache_dir=cache))
    except (hub_errors.RepositoryNotFoundError, hub_errors.RemoteEntryNotFoundError) as error:
        raise FileNotFoundError(f"the hub has no {file} under that name") from error
    except hub_errors.HFValidationError, PermissionError:
        raise
    except Exception as error:
        raise UnavailableError(
            f"Cannot download {repository} from the Hugging Face hub ({type(error).__name__}). "
            f"Check the network and the free space in {weights_dir}."
        ) from error


def _from_hub_files(name: str, config_file: Path, weights_file: Path) -> Checkpoint:
    config = json.loads(config_file.read_bytes())
    families = {"sam": Family.SAM, "sam2": Family.SAM2, "sam2_video": Family.SAM2}
    if (kind := config.get("model_type")) not in families:
        raise ValueError(f"its model_type is {kind}")
    tensors = safetensors.torch.load_file(weights_file)
    return Checkpoint(name, families[kind], _digest(weights_file), tensors, config)


def _from_meta_file(file: Path) -> Checkpoint:
    tensors = torch.load(file, map_location="cpu", weights_only=True)
    if not isinstance(tensors, dict) or "image_encoder.pos_embed" not in tensors:
        raise ValueError("it does not hold a SAM ViT encoder")
    return Checkpoint(model_name(file.name), Family.SAM, _digest(file), tensors, {})


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]

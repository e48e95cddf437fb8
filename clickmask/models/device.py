"""Where the networks run, and in which precision."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from clickmask.errors import SettingsError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype  # The encoder's. The decoder keeps float32.

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    def __str__(self) -> str:
        return f"{self.device} ({str(self.dtype).removeprefix('torch.')})"


def find_hardware(name: str = "auto", worker_index: int = 0) -> Hardware:
    """`name` is auto, cpu, mps, cuda or cuda:N. auto selects the first device that can run a kernel.

    With auto and cuda, the GPUs are tried from `worker_index` on, so that consecutive workers get one each.
    """
    gpu_count = torch.cuda.device_count()
    accelerators = [f"cuda:{(worker_index + offset) % gpu_count}" for offset in range(gpu_count)]
    accelerators += ["mps"] if torch.backends.mps.is_available() else []
    device = torch.device(_select_device(accelerators) if name == "auto" else _require_device(name, accelerators))
    # bfloat16 is as fast, and too coarse: it changes which mask one click in forty gets.
    return Hardware(device, torch.float16 if device.type == "cuda" else torch.float32)


def _select_device(accelerators: Sequence[str]) -> str:
    for device in accelerators:
        if not (error := _probe_device(device)):
            return device
        log.warning("Skipping %s, which torch %s cannot use: %s", device, torch.__version__, error)
    return "cpu"


def _require_device(name: str, accelerators: Sequence[str]) -> str:
    first_gpu = next((device for device in accelerators if device.startswith("cuda")), name)
    if (device := first_gpu if name == "cuda" else name) == "cpu":
        return device
    if device not in accelerators:
        cause = f"finds only {', '.join([*accelerators, 'cpu'])} here"
    elif error := _probe_device(device):
        cause = f"{torch.__version__} cannot use it ({error})"
    else:
        return device
    raise SettingsError(
        f"CLICKMASK_DEVICE is {name}, but torch {cause}. "
        "Set it to auto, or install the GPU's driver and a torch build for it."
    )


def _probe_device(device: str) -> str | None:
    """Returns the error of a kernel launch. torch also counts GPUs whose driver or architecture it does not support."""
    try:
        torch.ones(1, device=device).item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).partition("\n")[0]
    return None

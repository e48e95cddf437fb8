"""What the commands that run the model themselves have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from clickmask.errors import InputError
from clickmask.settings import load_settings

if TYPE_CHECKING:
    from clickmask.models.decoder import MaskDecoder
    from clickmask.models.encoders import ImageEncoder


def load_networks() -> tuple[ImageEncoder, MaskDecoder]:
    settings = load_settings()
    from clickmask.models.checkpoint import open_checkpoint
    from clickmask.models.decoder import MaskDecoder
    from clickmask.models.device import find_hardware
    from clickmask.models.encoders import ImageEncoder
    from clickmask.models.runtime import tune_process

    tune_process()
    hardware = find_hardware(settings.device)
    checkpoint = open_checkpoint(settings.model, settings.weights_dir)
    return ImageEncoder(checkpoint, hardware), MaskDecoder.load(checkpoint, hardware)


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield path
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}") from error

"""A real worker whose encoder fails on images of certain widths."""

import os
import signal

import torch

from clickmask.cli.main import main
from clickmask.models.encoders import ImageEncoder

RAISES, RUNS_OUT_OF_MEMORY_ONCE, KILLS = 301, 302, 303

if __name__ == "__main__":
    prepare, seen = ImageEncoder.prepare, set()

    def prepare_badly(self, image, crop=None):
        if image.width == RAISES:
            raise RuntimeError("a bug")
        if image.width == KILLS:
            os.kill(os.getpid(), signal.SIGKILL)
        if image.width == RUNS_OUT_OF_MEMORY_ONCE and image.width not in seen:
            seen.add(image.width)
            raise torch.OutOfMemoryError("CUDA out of memory")
        return prepare(self, image, crop)

    ImageEncoder.prepare = prepare_badly
    main()

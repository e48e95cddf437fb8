"""Label Studio's bitmask format: a full-size PNG in a data URL, black, with the mask in alpha."""

import base64
import io

import numpy as np
from PIL import Image

from clickmask.errors import InputError
from clickmask.geometry import Mask, Size

_PREFIX = "data:image/png;base64,"


def mask_to_data_url(mask: Mask, size: Size) -> str:
    # Two palette entries show as RGBA does, and encode thirty times fewer bits.
    image = Image.frombytes("P", size, mask.within(size.window).tobytes())
    image.putpalette([0, 0, 0] * 2)
    png = io.BytesIO()
    image.save(png, "PNG", transparency=0, bits=1, compress_level=3)
    return _PREFIX + base64.b64encode(png.getvalue()).decode()


def data_url_to_mask(url: str, size: Size) -> Mask:
    try:
        image = Image.open(io.BytesIO(base64.b64decode(url.removeprefix(_PREFIX))), formats=["PNG"])
        if image.size != size:
            raise ValueError(f"it is {Size(*image.size)}, not {size}")
        return Mask.from_bits(np.asarray(image.convert("RGBA").getchannel("A")) >= 128)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"A bitmask cannot be read: {error}") from error

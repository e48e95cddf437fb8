"""Image bytes to RGB pixels, as a browser shows them."""

import io
import struct
import warnings
from contextlib import suppress

import cv2
import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from clickmask.errors import InputError
from clickmask.geometry import Pixels

MAX_PIXELS = 160_000_000

# Pillow knows many more, some of which start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "ICO", "TIFF")
_BACKDROPS = (255, 0, 128)
_SRGB_GAMMA = 1 / 2.2

# MAX_PIXELS is our limit; Pillow warns at about half of it.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


def decode_image(data: bytes) -> Image.Image:
    """The first frame: upright, in sRGB and opaque."""
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        orientation = _read_exif(image)
        info = dict(image.info)
        image = _stretched(image, data) if _is_deep(image, data) else image
        image = _flattened(_in_srgb(image, info))
        if orientation.get(0x0112, 1) != 1:
            image.info = {"exif": orientation.tobytes()}
            ImageOps.exif_transpose(image, in_place=True)
    except Image.DecompressionBombError as error:
        raise InputError(f"The image has more than {MAX_PIXELS // 10**6} megapixels.") from error
    except UnidentifiedImageError as error:
        raise InputError(f"The file is not an image in one of {', '.join(_FORMATS)}.") from error
    except (OSError, ValueError, SyntaxError, EOFError, cv2.error) as error:
        raise InputError(f"The image is damaged or cut short: {error}") from error
    return image


def _read_exif(image: Image.Image) -> Image.Exif:
    """Return the EXIF data that Chromium applies: the block that precedes the pixels, and none for WebP.

    `getexif` would also take an orientation from XMP, from a PNG's text chunks and from chunks after the pixels.
    """
    if image.format == "TIFF":
        return image.getexif()  # Pillow removes the orientation from this object if it applies it on loading.
    exif = Image.Exif()
    if image.format != "WEBP":
        with suppress(SyntaxError, struct.error):  # Browsers ignore a malformed block too.
            exif.load(image.info.get("exif", b""))
    return exif


def _is_deep(image: Image.Image, data: bytes) -> bool:
    """Whether samples have more than 8 bits. Pillow's mode tells only for grey without alpha."""
    tiff_bits = getattr(image, "tag_v2", {}).get(258, (8,))
    is_deep_png = image.format == "PNG" and data[24] == 16
    return is_deep_png or image.mode[0] in "IF" or (image.mode in ("RGB", "RGBA") and max(tiff_bits) > 8)


def _stretched(image: Image.Image, data: bytes) -> Image.Image:
    """Spreads the range in use over 8 bits: a 12-bit sensor fills a sixteenth of a 16-bit file."""
    if image.mode[0] in "IF":
        samples = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)[..., None]
        key = image.info.get("transparency")
        alpha = None if key is None else (samples[..., 0] != key).astype(np.uint8) * 255
    else:
        stored = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        if stored is None:
            raise ValueError("its 16-bit samples cannot be read")
        samples = stored[..., 2::-1].astype(np.float32)
        alpha = (stored[..., 3] // 257).astype(np.uint8) if stored.shape[2] == 4 else None

    visible = samples if alpha is None or not alpha.any() else samples[alpha > 0]
    # A few hot or dead pixels must not set the range.
    low, high = np.percentile(visible.ravel()[:: visible.size // 2**20 * 3 + 1], (0.01, 99.99))
    if high <= low:
        low, high = visible.min(), visible.max()
    if high <= low:
        low, high = 0, 65535
    samples -= low
    samples *= 255 / (high - low)
    pixels: Pixels = samples.clip(0, 255, out=samples).round(out=samples).astype(np.uint8)
    stretched = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if alpha is not None:
        stretched.putalpha(Image.fromarray(alpha))
    return stretched


def _in_srgb(image: Image.Image, info: dict[str | tuple[int, int], object]) -> Image.Image:
    image.load()
    if image.has_transparency_data or image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    if isinstance(profile := info.get("icc_profile"), bytes):
        try:
            source, target = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
            if "sRGB" not in (source.profile.profile_description or ""):
                mode = "RGBA" if image.mode == "RGBA" else "RGB"
                return ImageCms.profileToProfile(image, source, target, outputMode=mode) or image
        except ImageCms.PyCMSError, OSError:
            return image  # Browsers ignore a broken profile too.
    elif isinstance(gamma := info.get("gamma"), float) and gamma > 0 and abs(gamma - _SRGB_GAMMA) > 0.02:
        curve = [round(255 * (level / 255) ** (_SRGB_GAMMA / gamma)) for level in range(256)]
        return image.point([level for band in image.getbands() for level in (range(256) if band == "A" else curve)])
    return image


def _flattened(image: Image.Image) -> Image.Image:
    """Lays the image on white, or on the backdrop that hides least where white would hide its shapes."""
    if "A" not in image.getbands() or (alpha := image.getchannel("A")).getextrema() == (255, 255):
        return image if image.mode == "RGB" else image.convert("RGB")
    levels = np.array(image.convert("L").histogram(mask=alpha))
    hidden = [levels[max(0, backdrop - 16) : backdrop + 17].sum() for backdrop in _BACKDROPS]
    backdrop = _BACKDROPS[0 if hidden[0] <= 0.4 * levels.sum() else int(np.argmin(hidden))]
    flat = Image.new("RGB", image.size, (backdrop,) * 3)
    flat.paste(image.convert("RGB"), mask=alpha)
    return flat

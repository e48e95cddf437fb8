"""Chromium is the oracle for how an image looks."""

import base64

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from clickmask.images.decode import decode_image
from tests.support.orientation import generate_files_with_ignored_orientation
from tests.support.pictures import SCENE, encoded

pytestmark = pytest.mark.slow

_SHOWN = """async url => {
    const image = Object.assign(new Image(), {src: url});
    await image.decode();
    const canvas = Object.assign(document.createElement("canvas"),
                                 {width: image.naturalWidth, height: image.naturalHeight});
    const context = canvas.getContext("2d");
    context.fillStyle = "white";
    context.fillRect(0, 0, canvas.width, canvas.height);
    context.drawImage(image, 0, 0);
    return canvas.toDataURL();
}"""


def shown_by(page, content):
    url = page.evaluate(_SHOWN, "data:image/*;base64," + base64.b64encode(content).decode())
    return decode_image(base64.b64decode(url.partition(",")[2]))


def turned(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(SCENE, kind, exif=exif, quality=95)


def with_gamma(gamma, image=SCENE):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", round(gamma * 100_000).to_bytes(4))
    return encoded(image, pnginfo=chunks)


def with_swapped_primaries():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = srgb.replace(b"rXYZ", b"TEMP").replace(b"bXYZ", b"rXYZ").replace(b"TEMP", b"bXYZ")
    return encoded(SCENE, icc_profile=profile.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be")))


def files():
    for kind in ("JPEG", "PNG", "WEBP", "AVIF"):
        for orientation in range(1, 9):
            yield f"{kind} turned {orientation}", turned(kind, orientation)
    yield from generate_files_with_ignored_orientation()
    for kind in ("GIF", "PNG", "WEBP"):
        yield f"animated {kind}", encoded(SCENE, kind, save_all=True, append_images=[SCENE.rotate(180)])
    for mode in ("1", "L", "P", "LA", "RGBA"):
        yield f"PNG in {mode}", encoded(SCENE.convert(mode))
    see_through = SCENE.copy()
    see_through.putalpha(Image.linear_gradient("L").resize(SCENE.size))
    yield "half transparent", encoded(see_through)
    yield "CMYK", encoded(SCENE.convert("CMYK"), "JPEG")
    yield "BMP", encoded(SCENE, "BMP")
    yield "linear gamma", with_gamma(1)
    yield (
        "16 bits, linear gamma",
        with_gamma(1, Image.fromarray(np.tile(np.arange(256, dtype=np.uint16) * 257, (9, 1)))),
    )
    yield "ICC profile", with_swapped_primaries()


def test_pixels_are_those_that_the_browser_shows(browser):
    page = browser.new_page()
    for name, content in files():
        ours, theirs = decode_image(content), shown_by(page, content)
        assert ours.size == theirs.size, name
        assert np.abs(np.asarray(ours, float) - np.asarray(theirs)).mean() < 2, name

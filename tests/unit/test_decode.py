import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from clickmask.errors import InputError
from clickmask.images.decode import decode_image
from tests.support.orientation import generate_files_with_ignored_orientation
from tests.support.pictures import DISC, SCENE, SIZE, encoded

INSIDE = DISC.within(SIZE.window)


def contrast(content):
    grey = np.asarray(decode_image(content).convert("L"), float)
    return abs(grey[INSIDE].mean() - grey[~INSIDE].mean())


@pytest.mark.parametrize("extension", [".png", ".tiff"])
@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(("low", "high"), [(100, 200), (30_000, 30_400), (0, 65_535)])
def test_16_bit_images_keep_their_contrast(extension, channels, low, high):
    samples = np.repeat(np.where(INSIDE, high, low).astype(np.uint16)[..., None], channels, axis=2)
    samples[0, 0] = 65_535  # A hot pixel.
    samples[..., 3:] = 65_535
    assert contrast(cv2.imencode(extension, samples)[1].tobytes()) > 250


@pytest.mark.parametrize("level", [0, 128, 255])
@pytest.mark.parametrize("mode", ["LA", "RGBA"])
def test_a_shape_drawn_in_transparency_stays_visible(level, mode):
    image = Image.new("L", SIZE, level).convert(mode)
    image.putalpha(Image.fromarray(INSIDE).convert("L"))
    assert contrast(encoded(image)) > 120


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_is_applied_once(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    tagged = SCENE.copy()
    tagged.info["exif"] = exif.tobytes()
    upright = np.asarray(ImageOps.exif_transpose(tagged), float)
    assert np.abs(np.asarray(decode_image(encoded(SCENE, kind, exif=exif))) - upright).mean() < 5


def test_orientation_metadata_that_chromium_ignores_is_not_applied():
    for name, content in generate_files_with_ignored_orientation():
        image = decode_image(content)
        assert image.size == SIZE, name
        assert np.abs(np.asarray(image, float) - np.asarray(SCENE)).mean() < 5, name


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not an image"),
        (b"<html>Please log in</html>", "not an image"),
        (encoded(SCENE, "EPS"), "not an image"),
        (encoded(SCENE)[:5000], "cut short"),
        (encoded(SCENE, "JPEG")[:2000], "cut short"),
        (encoded(Image.new("1", (13_000, 13_000))), "more than 160 megapixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_shown_is_refused(content, cause):
    with pytest.raises(InputError, match=cause):
        decode_image(content)

"""Annotated images on local disk, so that a long run sees each one unchanged and holds few in memory."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from clickmask.errors import InputError, UpstreamError
from clickmask.geometry import Size
from clickmask.images.decode import decode_image
from clickmask.images.fetch import ImageFetcher
from clickmask.images.likeness import thumbnail_of
from clickmask.images.source import ImageRecord, digest_of
from clickmask.labelstudio.annotations import AnnotatedImage
from clickmask.prelabeling.marks import Marks
from clickmask.segmentation.simulation import Truth
from clickmask.store.files import write_file

_AT_ONCE = 4


@dataclass(frozen=True)
class Download:
    annotated: AnnotatedImage
    file: Path
    record: ImageRecord
    thumbnail: str
    areas: list[int]  # Of its exact masks.

    @property
    def task(self) -> int:
        return self.annotated.source.task

    def load(self) -> tuple[Image.Image, list[Truth]]:
        image, marks = self.load_marks()
        return image, list(marks.objects)

    def load_marks(self) -> tuple[Image.Image, Marks]:
        return decode_image(self.file.read_bytes()), self.annotated.marks(self.record.size)


def download_all(
    images: Sequence[AnnotatedImage], fetcher: ImageFetcher, folder: Path, on_skip: Callable[[int, str], None]
) -> Iterator[Download]:
    """In order, less those that cannot be fetched or do not fit their masks."""

    def download(image: AnnotatedImage) -> Download | str:
        try:
            pixels = decode_image(data := fetcher.fetch(image.source))
            record = ImageRecord(digest_of(data), Size(*pixels.size))
            areas = [truth.mask.area for truth in image.marks(record.size).objects]
        except (InputError, UpstreamError) as error:
            return str(error)
        write_file(file := folder / record.digest, data)
        return Download(image, file, record, thumbnail_of(pixels), areas)

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for image, found in zip(images, pool.map(download, images), strict=True):
            if isinstance(found, str):
                on_skip(image.source.task, found)
            else:
                yield found

"""Maps the image value of a task to the URL to request."""

import base64
import re
from urllib.parse import quote

import httpx

from clickmask.errors import InputError
from clickmask.images.source import ImageSource
from clickmask.labelstudio.client import LabelStudio

_STORAGE_SCHEMES = ("s3", "gs", "azure-blob", "azure-spi")
# The URLs that Label Studio writes into tasks. They start with the sub-path of its public address, if that has one.
_FILE_PATH = re.compile(
    r"(?P<sub_path>(/[^/?]+)*?)"
    r"(?P<route>/(data/upload|data/local-files|storage-data/uploaded|(tasks|projects)/\d+/(resolve|presign))[/?].*)"
)


class ImageLocator:
    def __init__(self, label_studio: LabelStudio, public_url: str | None) -> None:
        self._label_studio = label_studio
        self._public_url = httpx.URL(public_url) if public_url else None

    def locate_image(self, source: ImageSource) -> httpx.URL:
        scheme = source.url.partition("://")[0].lower()
        if scheme in _STORAGE_SCHEMES:
            file_uri = base64.urlsafe_b64encode(source.url.encode()).decode()
            return self._label_studio.url(f"/tasks/{source.task}/resolve/?fileuri={file_uri}")
        if source.url.startswith("upload/"):  # The object key of an upload that Label Studio keeps in cloud storage.
            return self._label_studio.url(f"/data/{quote(source.url)}")
        if scheme in ("http", "https"):
            return self.rebase_file_url(source.url) or httpx.URL(source.url)
        if source.url.startswith("/"):
            return self.rebase_file_url(source.url) or self._label_studio.url(source.url)
        raise InputError(
            f"The task's image, {source}, is not an upload, a storage link or a web URL. "
            "For files on disk, use Label Studio's local storage: /data/local-files/?d=..."
        )

    def rebase_file_url(self, url: str) -> httpx.URL | None:
        """Move a file route, relative or under the public address, to LABEL_STUDIO_URL. Return None for other URLs."""
        match _split_file_url(httpx.URL(url)):
            case (base, route) if not base.host or base == self._public_url:
                return self._label_studio.url(route)
            case _:
                return None

    def get_public_url_advice(self, url: httpx.URL) -> str:
        """Return a sentence to append to the message of a failed download, if `url` may be Label Studio's."""
        if self._label_studio.is_file(url) or not (parts := _split_file_url(url)):
            return ""
        return f" If this is Label Studio's public address, set LABEL_STUDIO_PUBLIC_URL={parts[0]}."


def _split_file_url(url: httpx.URL) -> tuple[httpx.URL, str] | None:
    """Return the base URL, without credentials, and the file route with its query."""
    if not (match := _FILE_PATH.fullmatch(url.raw_path.decode())):
        return None
    return httpx.URL(scheme=url.scheme, host=url.host, port=url.port, path=match["sub_path"]), match["route"]

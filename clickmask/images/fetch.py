"""Downloads the image that a task names."""

import time
import urllib.request
from contextlib import closing
from functools import partial
from importlib.metadata import version

import httpx

from clickmask.errors import InputError, UpstreamError, error_for_status
from clickmask.http_client import create_client, get_connection_advice
from clickmask.images.hosts import HostRules
from clickmask.images.location import ImageLocator
from clickmask.images.source import ImageSource
from clickmask.labelstudio.client import LabelStudio, get_status_advice
from clickmask.retries import call_with_retries
from clickmask.settings import MEGABYTE, Settings

MAX_IMAGE_BYTES = 256 * MEGABYTE
MAX_SECONDS = 60
_MAX_REDIRECTS = 10


class ImageFetcher:
    def __init__(self, settings: Settings) -> None:
        self._label_studio = LabelStudio(settings)
        self._locator = ImageLocator(self._label_studio, settings.label_studio_public_url)
        self._rules = HostRules(settings.image_hosts)
        # Some hosts refuse a library's default name.
        self._headers = {"User-Agent": f"clickmask/{version('clickmask')}", "Accept": "image/*,*/*;q=0.8"}
        self._web = create_client(timeout_seconds=20)

    def fetch(self, source: ImageSource) -> bytes:
        try:
            if source.url.startswith("data:"):
                with urllib.request.urlopen(source.url) as inline:
                    return bytes(inline.read())
            return self._download_with_retries(self._locator.locate_image(source), source)
        except (httpx.InvalidURL, ValueError) as error:
            raise InputError(f"The task's image, {source}, is not a valid URL.") from error

    def _download_with_retries(self, url: httpx.URL, source: ImageSource) -> bytes:
        try:
            return call_with_retries(partial(self._download, url, source), MAX_SECONDS)
        except (InputError, UpstreamError) as error:
            raise error_for_status(error.status, f"{error}{self._locator.get_public_url_advice(url)}") from error

    def _download(self, url: httpx.URL, source: ImageSource, timeout_seconds: float) -> bytes:
        deadline = time.monotonic() + timeout_seconds
        try:
            with closing(self._follow_redirects(url, source)) as response:
                return _read(response.raise_for_status(), source, deadline)
        except httpx.HTTPStatusError as error:
            raise UpstreamError(_describe_status(error.response, source)) from error
        except httpx.RequestError as error:
            reason = f"{type(error).__name__} {error}".rstrip(". ")
            advice = get_connection_advice(error.request.url, reason)
            raise UpstreamError(f"Cannot download {source}: {reason}.{advice}") from error

    def _follow_redirects(self, url: httpx.URL, source: ImageSource) -> httpx.Response:
        """Return the first response that is not a redirect, with its body unread."""
        sent_by_label_studio = False
        for _ in range(_MAX_REDIRECTS):
            if url.scheme not in ("http", "https"):
                raise InputError(f"{source} redirects to something that is not a web URL.")
            request = httpx.Request(
                "GET", url, headers=self._headers, extensions={"timeout": self._web.timeout.as_dict()}
            )
            is_label_studio = self._label_studio.serves(url)
            # Label Studio's own redirects lead to its storage, which is often on a private network.
            if not is_label_studio and not sent_by_label_studio:
                request.extensions["trace"] = self._rules.guard(url)
            sent_by_label_studio = is_label_studio and self._label_studio.is_file(url)
            response = (
                self._label_studio.open(request) if sent_by_label_studio else self._web.send(request, stream=True)
            )
            if not response.has_redirect_location:
                return response
            response.close()
            location = response.headers["location"]
            url = (sent_by_label_studio and self._locator.rebase_file_url(location)) or url.join(location)
        raise UpstreamError(f"{source} redirects more than {_MAX_REDIRECTS} times.")


def _describe_status(response: httpx.Response, source: ImageSource) -> str:
    is_label_studio = "authorization" in response.request.headers
    advice = get_status_advice(response) if is_label_studio else get_connection_advice(response.url)
    return f"{response.url.host} answered {response.status_code} for {source}.{advice}"


def _read(response: httpx.Response, source: ImageSource, deadline: float) -> bytes:
    too_large = InputError(f"{source} is larger than {MAX_IMAGE_BYTES // MEGABYTE} MB.")
    if int(response.headers.get("content-length", 0)) > MAX_IMAGE_BYTES:
        raise too_large
    data = bytearray()
    for chunk in response.iter_bytes():
        data += chunk
        if len(data) > MAX_IMAGE_BYTES:
            raise too_large
        if time.monotonic() > deadline:
            raise UpstreamError(f"Downloading {source} takes more than {MAX_SECONDS} s.")
    return bytes(data)

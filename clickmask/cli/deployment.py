"""Whether Label Studio and the commands call the same deployment."""

from pydantic import ValidationError

from clickmask.cli.backend import Backend
from clickmask.errors import ClickmaskError, InputError
from clickmask.settings import Settings
from clickmask.store.deployment import Deployment


def check_same_deployment(settings: Settings, backend_url: str) -> str | None:
    """Raise if `backend_url` and CLICKMASK_URL are different deployments. Return a note if that is unknown.

    It is unknown if only Label Studio can reach `backend_url`, or if `label-studio-ml` serves it.
    """
    if backend_url == settings.url:
        return None
    try:
        expected, actual = (_fetch_deployment(settings, url) for url in (settings.url, backend_url))
    except ClickmaskError, ValidationError:
        return (
            f"Label Studio calls {backend_url}, and the commands call CLICKMASK_URL, {settings.url}. "
            "Whether these are one deployment cannot be verified from here. "
            "If they are not, run `clickmask connect` with --backend-url to move the project."
        )
    if actual != expected:
        raise InputError(
            f"{backend_url} is a different deployment from CLICKMASK_URL, {settings.url}. "
            f"To use the former, set CLICKMASK_URL={backend_url}. To use the latter, run `clickmask connect` "
            f"with --backend-url {settings.url}, or with the address at which Label Studio reaches it."
        )
    return None


def _fetch_deployment(settings: Settings, url: str) -> Deployment:
    return Deployment.model_validate(Backend(settings.model_copy(update={"url": url})).call("GET", "/deployment"))

"""Failures that a person can mend. Each message names the cause and, where there is one, the mend."""


class ClickmaskError(Exception):
    """Shown as it is, without a traceback. `status` is the HTTP status that reports it."""

    status = 500


class SettingsError(ClickmaskError):
    """A setting is missing or wrong, so trying again cannot help."""

    status = 503


class InputError(ClickmaskError):
    """A request, an argument or an image that cannot be used."""

    status = 422


class UpstreamError(ClickmaskError):
    """Label Studio or an image host is unreachable or refused."""

    status = 502


class UnavailableError(ClickmaskError):
    """Redis, a worker or the model is not there yet."""

    status = 503


def error_for_status(status: int, message: str) -> ClickmaskError:
    """Rebuilds an error that crossed from another process."""
    kinds = {kind.status: kind for kind in (InputError, UpstreamError, UnavailableError)}
    return kinds.get(status, ClickmaskError)(message)

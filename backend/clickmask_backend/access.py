"""Who may call what."""

import base64
import hmac
import secrets

from clickmask.labelstudio.messages import ProjectInfo, WebhookRequest
from clickmask.settings import Settings

WRONG_CREDENTIALS = "Wrong or missing credentials. Send BASIC_AUTH_USER and BASIC_AUTH_PASS as basic auth."


def is_authenticated(authorization: str, credentials: tuple[str, str] | None) -> bool:
    if not credentials:
        return True
    sent = authorization.partition(" ")[2].encode()
    # Label Studio encodes credentials as Latin-1, browsers as UTF-8.
    pair = ":".join(credentials)
    spellings = [pair.encode(), *([pair.encode("latin-1")] if max(pair) <= "\xff" else [])]
    return any(secrets.compare_digest(sent, base64.b64encode(spelling)) for spelling in spellings)


def webhook_token(settings: Settings, project: ProjectInfo) -> str:
    """Any labeler can read a webhook's headers, so it is good for this project's events alone.

    The API key is mixed in so that a weak password cannot be guessed from it.
    """
    parts = (settings.basic_auth_pass, settings.label_studio_api_key)
    secret = " ".join(part.get_secret_value() for part in parts if part)
    return hmac.new(secret.encode(), f"webhook {project.key}".encode(), "sha256").hexdigest()


def is_signed_event(message: WebhookRequest, token: str, settings: Settings) -> bool:
    """Start Training comes with credentials, so a token is not good for it."""
    if not message.project or message.action == "START_TRAINING":
        return False
    return secrets.compare_digest(token.encode(), webhook_token(settings, message.project).encode())

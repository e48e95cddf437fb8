"""Logging, the same in every process: text on a terminal, and otherwise a JSON object on each line."""

import json
import logging
import re
import sys
from datetime import UTC, datetime

_PACKAGES = ("clickmask", "clickmask_backend", "clickmask_worker")
_FIELDS = ("project", "task", "run")  # Given as `extra`.
_LOGIN = re.compile(r"(?<=://)[^/\s?]*@")
_QUERY = re.compile(r"(://[^\s?'\"]*\?)[^\s'\"]+")
_MIN_SECRET_LENGTH = 6  # A shorter one would blot out ordinary words, and give itself away by that.

_secrets: set[str] = set()


def keep_secret(secret: str) -> None:
    if len(secret) >= _MIN_SECRET_LENGTH:
        _secrets.add(secret)


def redacted(text: str) -> str:
    """Our own messages hold no secrets, but those of libraries and of other servers may."""
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return _QUERY.sub(r"\1***", _LOGIN.sub("***@", text))


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname} {redacted(super().format(record))}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "process": record.process,
            "message": redacted(super().format(record)),
        }
        return json.dumps(entry | {name: getattr(record, name) for name in _FIELDS if hasattr(record, name)})


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Text() if sys.stderr.isatty() else _Json())
    # Libraries stay at WARNING: httpx would log every URL.
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    for package in _PACKAGES:
        logging.getLogger(package).setLevel(logging.INFO)

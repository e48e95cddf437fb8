"""Every setting, read from the environment or from `.env` in the working directory."""

import difflib
import logging
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AliasChoices, Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, DotEnvSettingsSource, EnvSettingsSource, NoDecode, SettingsConfigDict

from clickmask.errors import SettingsError
from clickmask.logs import keep_secret
from clickmask.training.options import MAX_STEPS

log = logging.getLogger(__name__)

MEGABYTE = 2**20
_PREFIX = "CLICKMASK_"
# A name without the prefix may be another program's: LABEL_STUDIO_PORT and LABEL_STUDIO_HOST have a similarity of 0.88.
_MIN_TYPO_SIMILARITY = 0.9


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        str_strip_whitespace=True,
    )

    label_studio_url: str = Field(
        "http://localhost:8080", validation_alias=AliasChoices("LABEL_STUDIO_URL", "LABEL_STUDIO_HOST")
    )
    label_studio_public_url: str | None = Field(None, validation_alias="LABEL_STUDIO_PUBLIC_URL")
    label_studio_api_key: SecretStr | None = Field(
        None, validation_alias=AliasChoices("LABEL_STUDIO_API_KEY", "LABEL_STUDIO_ACCESS_TOKEN")
    )
    basic_auth_user: str | None = Field(None, validation_alias="BASIC_AUTH_USER")
    basic_auth_pass: SecretStr | None = Field(None, validation_alias="BASIC_AUTH_PASS")
    redis_url: SecretStr | None = Field(None, validation_alias="REDIS_URL")

    model: str = Field("facebook/sam2.1-hiera-tiny", validation_alias="CLICKMASK_MODEL")
    device: str = Field("auto", validation_alias="CLICKMASK_DEVICE")
    weights_dir: Path = Field(Path("model_weights"), validation_alias="CLICKMASK_WEIGHTS_DIR")
    url: str = Field("http://127.0.0.1:9090", validation_alias="CLICKMASK_URL")
    image_hosts: Annotated[tuple[str, ...], NoDecode] = Field((), validation_alias="CLICKMASK_IMAGE_HOSTS")
    training_steps: int | None = Field(None, ge=1, le=MAX_STEPS, validation_alias="CLICKMASK_TRAINING_STEPS")
    memory_cache_mb: int = Field(1024, ge=64, validation_alias="CLICKMASK_MEMORY_CACHE_MB")
    redis_cache_mb: int = Field(2048, ge=64, validation_alias="CLICKMASK_REDIS_CACHE_MB")

    @property
    def basic_auth(self) -> tuple[str, str] | None:
        user, password = self.basic_auth_user, self.basic_auth_pass
        return (user, password.get_secret_value()) if user and password else None

    @field_validator("label_studio_url", "label_studio_public_url", "url")
    @classmethod
    def _base_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("must start with http:// or https://, as in http://localhost:8080")
        if parts.username or parts.query or parts.fragment or "/projects" in parts.path:
            raise ValueError("must be the server's address alone, without a login or a page")
        return parts.geturl().rstrip("/")

    @field_validator("label_studio_api_key")
    @classmethod
    def _one_word(cls, token: SecretStr | None) -> SecretStr | None:
        if token and not all("!" <= character <= "~" for character in token.get_secret_value()):
            raise ValueError("must be the token alone, without spaces or a word such as Token before it")
        return token

    @field_validator("redis_url")
    @classmethod
    def _redis_scheme(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("redis://", "rediss://", "unix://")):
            raise ValueError("must start with redis://, rediss:// or unix://")
        return url

    @field_validator("image_hosts", mode="before")
    @classmethod
    def _split_hosts(cls, hosts: object) -> object:
        if not isinstance(hosts, str):
            return hosts
        if "://" in hosts or '["' in hosts or ";" in hosts:
            raise ValueError("takes names, name:port pairs or networks between commas, as in nas,10.0.0.0/8")
        return tuple(hosts.lower().replace(",", " ").split())

    @field_validator("weights_dir")
    @classmethod
    def _absolute(cls, folder: Path) -> Path:
        return folder.expanduser().absolute()

    @model_validator(mode="after")
    def _both_credentials(self) -> Self:
        if bool(self.basic_auth_user) != bool(self.basic_auth_pass):
            raise ValueError("Set both BASIC_AUTH_USER and BASIC_AUTH_PASS, or neither")
        return self


def model_name(model: str) -> str:
    """The short name that Label Studio shows."""
    return Path(model).name.removesuffix(".pth")


def load_settings() -> Settings:
    try:
        _warn_about_unknown_names()
        settings = Settings()
    except UnicodeDecodeError as error:
        raise SettingsError(".env is not UTF-8 text. Save it again as UTF-8.") from error
    except ValidationError as error:
        # Pydantic's own text would repeat the values, and some are secrets.
        faults = (
            " ".join([*(str(name).upper() for name in fault["loc"]), fault["msg"].removeprefix("Value error, ")])
            for fault in error.errors()
        )
        raise SettingsError(". ".join(faults) + ".") from None
    for secret in filter(None, (settings.label_studio_api_key, settings.basic_auth_pass)):
        keep_secret(secret.get_secret_value())
    return settings


def _warn_about_unknown_names() -> None:
    known_names = _list_setting_names()
    by_suffix = {name.removeprefix(_PREFIX): name for name in known_names}
    sources = (EnvSettingsSource(Settings), DotEnvSettingsSource(Settings))
    for name in sorted({name.upper() for source in sources for name in source.env_vars} - known_names):
        if name.startswith(_PREFIX):
            matches = [by_suffix[difflib.get_close_matches(name.removeprefix(_PREFIX), by_suffix, cutoff=0)[0]]]
        else:
            matches = difflib.get_close_matches(name, known_names, cutoff=_MIN_TYPO_SIMILARITY)
        if matches:
            log.warning("%s is not a setting and is ignored. Did you mean %s?", name, matches[0])


def _list_setting_names() -> set[str]:
    aliases = (field.validation_alias for field in Settings.model_fields.values())
    return {str(name) for alias in aliases for name in (alias.choices if isinstance(alias, AliasChoices) else [alias])}

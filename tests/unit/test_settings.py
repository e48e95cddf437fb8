from pathlib import Path

import pytest

from clickmask.errors import SettingsError
from clickmask.settings import load_settings

CLEAN = "LABEL_STUDIO_URL=http://studio:8080\nLABEL_STUDIO_API_KEY=abc\nCLICKMASK_IMAGE_HOSTS=nas,10.0.0.0/8\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("8080", "8080/").replace(",", " , ").replace("=abc", '="abc "'),
        CLEAN.replace("_URL", "_HOST").replace("API_KEY", "ACCESS_TOKEN"),
        "# Ours\nOTHER=1\nREDIS_URL=\n" + CLEAN.replace("LABEL", "export LABEL"),
    ],
    ids=["clean", "from Notepad", "loosely typed", "names of Label Studio's example", "shared with a shell"],
)
def test_an_env_file_as_people_write_it(text):
    Path(".env").write_bytes(text.encode())
    settings = load_settings()
    assert settings.label_studio_url == "http://studio:8080"
    assert settings.label_studio_api_key.get_secret_value() == "abc"
    assert settings.image_hosts == ("nas", "10.0.0.0/8")
    assert settings.redis_url is None


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("LABEL_STUDIO_URL", "localhost:8080"),
        ("LABEL_STUDIO_URL", "http://studio/projects/3/data"),
        ("LABEL_STUDIO_URL", "http://user:hunter2@studio"),
        ("LABEL_STUDIO_API_KEY", "Token hunter2"),
        ("BASIC_AUTH_PASS", "hunter2"),
        ("REDIS_URL", ":hunter2@redis:6379"),
        ("CLICKMASK_IMAGE_HOSTS", "http://nas/"),
        ("CLICKMASK_REDIS_CACHE_MB", "2 GB"),
    ],
)
def test_a_wrong_value_is_named_but_not_repeated(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(SettingsError, match=name) as raised:
        load_settings()
    assert "hunter2" not in str(raised.value)


def test_a_file_in_utf16_is_named():
    Path(".env").write_text(CLEAN, "utf-16")
    with pytest.raises(SettingsError, match="not UTF-8"):
        load_settings()


@pytest.mark.parametrize("source", ["environment", ".env"])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("CLICKMASK_MODLE", "CLICKMASK_MODEL"),
        ("clickmask_image_host", "CLICKMASK_IMAGE_HOSTS"),
        ("CLICKMASK_REDIS_URL", "REDIS_URL"),
        ("CLIKMASK_DEVICE", "CLICKMASK_DEVICE"),
        ("LABELSTUDIO_API_KEY", "LABEL_STUDIO_API_KEY"),
    ],
)
def test_a_misspelt_name_is_logged_with_the_nearest_setting(source, name, expected, monkeypatch, caplog):
    if source == ".env":
        Path(".env").write_text(f"{name}=hunter2\n", "utf-8-sig")
    else:
        monkeypatch.setenv(name, "hunter2")
    load_settings()
    assert caplog.messages == [f"{name.upper()} is not a setting and is ignored. Did you mean {expected}?"]


def test_known_names_and_those_of_other_programs_log_no_warning(caplog):
    Path(".env").write_text(CLEAN + "clickmask_device=cpu\nREDIS_PASSWORD=a\nLABEL_STUDIO_PORT=8080\n")
    assert load_settings().device == "cpu"
    assert caplog.messages == []

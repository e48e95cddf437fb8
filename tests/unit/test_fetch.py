import base64
import json
import socket
import time
from urllib.parse import parse_qs, urlsplit

import pytest

from clickmask.errors import ClickmaskError, InputError, UpstreamError
from clickmask.images.fetch import ImageFetcher
from clickmask.images.source import ImageSource
from scripts.services import free_port
from tests.support.deployment import settings_of
from tests.support.site import running_site


@pytest.fixture
def studio():
    with running_site() as site:
        yield site


@pytest.fixture
def fetch(studio):
    def fetch(url, **settings):
        settings = {"LABEL_STUDIO_URL": studio.url, "LABEL_STUDIO_API_KEY": "secret"} | settings
        return ImageFetcher(settings_of(**settings)).fetch(ImageSource("1.1", 7, url))

    return fetch


def tokens(site):
    return [request.headers["Authorization"] for request in site.requests]


@pytest.mark.parametrize("prefix", ["", "/studio"])
def test_uploads_are_fetched_with_the_token(studio, fetch, prefix):
    absolute = studio.serve(f"{prefix}/data/upload/1/a.png", b"pixels")
    for url in ("/data/upload/1/a.png", f"{prefix}/data/upload/1/a.png", absolute):
        assert fetch(url, LABEL_STUDIO_URL=studio.url + prefix) == b"pixels"
    assert tokens(studio) == ["Token secret"] * 3


@pytest.mark.parametrize("prefix", ["", "/studio"])
@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("upload/1/é #1.png", "/data/upload/1/%C3%A9%20%231.png"),
        ("/public/data/upload/1/a.png", "/data/upload/1/a.png"),
        ("/a/b/data/local-files/?d=data/upload/a.png", "/data/local-files/?d=data/upload/a.png"),
        ("{public}/data/local-files/?d=a%20b.png", "/data/local-files/?d=a%20b.png"),
        ("{public}/storage-data/uploaded/?filepath=upload/1/a.png", "/storage-data/uploaded/?filepath=upload/1/a.png"),
    ],
)
def test_cloud_uploads_and_public_addresses_are_fetched_from_label_studio_url(studio, site, fetch, prefix, url, path):
    studio.serve(prefix + path.partition("?")[0], b"pixels")
    settings = {"LABEL_STUDIO_URL": studio.url + prefix, "LABEL_STUDIO_PUBLIC_URL": f"{site.url}/public"}
    assert fetch(url.format(public=f"{site.url}/public"), **settings) == b"pixels"
    assert [request.path for request in studio.requests] == [prefix + path]
    assert (tokens(studio), site.requests) == (["Token secret"], [])


def test_a_public_address_without_a_sub_path(studio, site, fetch):
    studio.serve("/data/local-files/", b"pixels")
    assert fetch(f"{site.url}/data/local-files/?d=a.png", LABEL_STUDIO_PUBLIC_URL=f"{site.url}/") == b"pixels"


def test_a_failed_token_refresh_fails_the_download_with_its_status(studio, fetch):
    studio.serve("/api/token/refresh", lambda _: (500, b"", {}))
    with pytest.raises(UpstreamError, match="answered 500 to POST /api/token/refresh"):
        fetch("/data/upload/1/a.png", LABEL_STUDIO_API_KEY="a.b.c")


def test_a_redirect_to_the_public_sub_path_is_followed_without_it(studio, fetch):
    studio.redirect("/data/local-files", "/public/data/local-files/?d=a.png")
    studio.serve("/data/local-files/", b"pixels")
    assert fetch("/data/local-files?d=a.png") == b"pixels"


@pytest.mark.parametrize("hosts", ["", "127.0.0.1"], ids=["private host", "401"])
def test_an_unknown_public_address_names_the_setting_and_its_value(studio, site, fetch, hosts):
    url = site.serve("/public/data/upload/1/a.png", lambda _: (401, b"", {}))
    with pytest.raises(ClickmaskError, match=f"LABEL_STUDIO_PUBLIC_URL={site.url}/public[.]$"):
        fetch(url, CLICKMASK_IMAGE_HOSTS=hosts)
    assert (studio.requests, any(tokens(site))) == ([], False)


@pytest.mark.parametrize("url", ["s3://bucket/a b?.png", "gs://bucket/é.png", "azure-blob://box/a.png"])
def test_label_studio_may_redirect_to_private_storage_which_gets_no_token(studio, site, fetch, url):
    studio.redirect("/tasks/7/resolve/", site.serve("/signed", b"pixels"))
    assert fetch(url) == b"pixels"
    assert base64.urlsafe_b64decode(parse_qs(urlsplit(studio.requests[0].path).query)["fileuri"][0]).decode() == url
    assert tokens(site) == [None]


@pytest.mark.parametrize("hosts", ["127.0.0.1", "nas, 127.0.0.1:{port}", "127.0.0.0/8"])
def test_a_listed_host_is_fetched_without_the_token(site, fetch, hosts):
    assert fetch(site.serve("/a.png", b"pixels"), CLICKMASK_IMAGE_HOSTS=hosts.format(port=site.port)) == b"pixels"
    assert tokens(site) == [None]


@pytest.mark.parametrize(
    "start",
    ["http://127.0.0.1", "http://localhost", "//127.0.0.1", "http://2130706433", "http://[::ffff:127.0.0.1]"],
)
def test_an_unlisted_private_host_is_never_contacted(site, fetch, start):
    site.serve("/a.png", b"pixels")
    with pytest.raises(InputError, match="CLICKMASK_IMAGE_HOSTS"):
        fetch(f"{start}:{site.port}/a.png")
    assert site.requests == []


def test_a_listed_host_cannot_redirect_to_an_unlisted_one(site, fetch):
    with running_site() as hidden, pytest.raises(InputError, match="CLICKMASK_IMAGE_HOSTS"):
        fetch(site.redirect("/a.png", hidden.url), CLICKMASK_IMAGE_HOSTS=f"127.0.0.1:{site.port}")
    assert hidden.requests == []


def test_a_name_that_turns_private_after_the_check_gets_no_request(site, fetch, monkeypatch):
    # The check finds nothing to object to; the connection then goes to the test's own server.
    answers = [[], socket.getaddrinfo("127.0.0.1", site.port, type=socket.SOCK_STREAM)]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: answers.pop(0))
    with pytest.raises(InputError, match="CLICKMASK_IMAGE_HOSTS"):
        fetch(f"http://images.test:{site.port}/a.png")
    assert (answers, site.requests) == ([], [])


@pytest.mark.parametrize(
    "path",
    [
        "/api/users",
        "/data/../api/users",
        "/data/%2e%2e/api/users",
        "upload/../../api/users",
        "/a/data/upload/../../api/users",
    ],
)
def test_a_task_cannot_aim_the_token_at_the_api(studio, fetch, path):
    with pytest.raises(UpstreamError):
        fetch(path)
    assert tokens(studio) == [None]


def test_local_paths_are_never_read(site, fetch, tmp_path):
    (file := tmp_path / "a.png").write_bytes(b"pixels")
    redirect = site.redirect("/a.png", file.as_uri())
    for url in (str(file), file.as_uri(), "a.png", "~/a.png", "C:\\a.png", redirect):
        with pytest.raises(ClickmaskError):
            fetch(url, CLICKMASK_IMAGE_HOSTS="127.0.0.1")


def test_a_data_url(fetch):
    assert fetch("data:image/png;base64," + base64.b64encode(b"pixels").decode()) == b"pixels"


def test_a_personal_token_is_exchanged_again_when_its_access_token_has_expired(studio):
    valid = ["first"]
    studio.serve(
        "/api/token/refresh",
        lambda it: (200 if json.loads(it.body) == {"refresh": "a.b.c"} else 401, {"access": valid[0]}, {}),
    )
    studio.serve(
        "/data/a.png",
        lambda it: (200 if it.headers["Authorization"] == f"Bearer {valid[0]}" else 401, b"pixels", {}),
    )
    fetcher = ImageFetcher(settings_of(LABEL_STUDIO_URL=studio.url, LABEL_STUDIO_API_KEY="a.b.c"))
    for valid[0] in ("first", "first", "second"):
        assert fetcher.fetch(ImageSource("1.1", 7, "/data/a.png")) == b"pixels"
    assert [request.command for request in studio.requests].count("POST") == 2


def test_each_failure_names_its_setting_or_cause(studio, fetch, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)
    studio.serve("/data/refused.png", lambda _: (401, b"", {}))
    studio.serve("/data/huge.png", lambda _: (200, b"", {"Content-Length": 2**30}))
    studio.serve("/data/short.png", lambda _: (200, b"half", {"Content-Length": 8}))
    studio.redirect("/data/loop.png", "/data/loop.png")
    for url, settings, cause in [
        ("/data/a.png", {"LABEL_STUDIO_API_KEY": None}, "LABEL_STUDIO_API_KEY is not set"),
        ("/data/refused.png", {}, "refused the token. Set LABEL_STUDIO_API_KEY"),
        ("/data/a.png", {"LABEL_STUDIO_URL": f"http://127.0.0.1:{free_port()}"}, "correct LABEL_STUDIO_URL"),
        ("/data/missing.png", {}, "answered 404.*sub-path.*LABEL_STUDIO_URL"),
        ("/data/huge.png", {}, "larger than 256 MB"),
        ("/data/short.png", {}, "Cannot download"),
        ("/data/loop.png", {}, "redirects more than"),
        ("http://host:port/a.png", {}, "not a valid URL"),
    ]:
        with pytest.raises(ClickmaskError, match=cause):
            fetch(url, **settings)

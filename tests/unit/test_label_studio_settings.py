"""The settings that Label Studio is started with. Addresses are only computed on, never contacted."""

import ast
import socket
from ipaddress import collapse_addresses, ip_address, ip_network

import pytest
import yaml

from clickmask.labelstudio.client import LabelStudio
from clickmask.labelstudio.connection import audit_ssrf_protection
from clickmask.labelstudio.ssrf import DEFAULT_BANNED_SUBNETS, build_ssrf_settings, format_ssrf_instructions
from scripts import services
from tests.support.deployment import settings_of

COMPOSE = yaml.safe_load((services.ROOT / "compose.yaml").read_text())


def merge_subnets(subnets):
    networks = [ip_network(subnet) for subnet in subnets]
    return [list(collapse_addresses(net for net in networks if net.version == version)) for version in (4, 6)]


@pytest.mark.slow  # It needs the installed Label Studio.
def test_the_default_subnets_are_label_studios():
    (source,) = services.LABEL_STUDIO.parents[1].glob("lib/*/site-packages/label_studio/core/utils/io.py")
    assignments = (node for node in ast.walk(ast.parse(source.read_text())) if isinstance(node, ast.Assign))
    (subnets,) = (node.value for node in assignments if ast.unparse(node.targets[0]) == "default_banned_subnets")
    assert merge_subnets(DEFAULT_BANNED_SUBNETS) == merge_subnets(ast.literal_eval(subnets))


@pytest.mark.parametrize("addresses", [[], ["127.0.0.1"], ["127.0.0.1", "::1"], ["10.1.2.3", "10.1.2.4"], ["fd00::1"]])
def test_exactly_the_given_addresses_are_exempt(addresses):
    banned = build_ssrf_settings(addresses)["USER_ADDITIONAL_BANNED_SUBNETS"].split(",")
    assert not any(ip_address(address) in ip_network(subnet) for address in addresses for subnet in banned)
    assert merge_subnets(banned + addresses) == merge_subnets(DEFAULT_BANNED_SUBNETS)


def test_an_unresolvable_host_gets_instructions_to_find_its_address(monkeypatch):
    def fail_lookup(*_):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", fail_lookup)
    assert "getent hosts host.docker.internal" in format_ssrf_instructions("http://host.docker.internal:9090")


@pytest.mark.parametrize("unprotected_endpoint", ["/api/webhooks/", "/api/ml/"])
def test_disabled_protection_is_reported_with_the_safe_settings(site, unprotected_endpoint):
    site.otherwise = lambda _: (403, {"detail": "URL resolves to a reserved network address"}, {})
    site.serve(unprotected_endpoint, lambda _: (400, {"validation_errors": {"project": ["Invalid pk"]}}, {}))
    label_studio = LabelStudio(settings_of(LABEL_STUDIO_URL=site.url, LABEL_STUDIO_API_KEY="token"))
    note = audit_ssrf_protection(label_studio, "http://127.0.0.1:9090")
    assert note.splitlines()[1:] == (services.ROOT / "label-studio.env").read_text().splitlines()


def test_compose_allows_only_the_backend_under_its_documented_name():
    backend = COMPOSE["services"]["backend"]["networks"]["default"]
    (pool,) = COMPOSE["networks"]["default"]["ipam"]["config"]
    environment = COMPOSE["services"]["label-studio"]["environment"]

    assert build_ssrf_settings([backend["ipv4_address"]]).items() <= environment.items()
    assert ip_address(backend["ipv4_address"]) in ip_network(pool["subnet"])
    assert ip_address(backend["ipv4_address"]) not in ip_network(pool["ip_range"])
    assert f"--backend-url http://{backend['aliases'][0]}:9090" in (services.ROOT / "docs/deploying.md").read_text()


def test_compose_passes_the_public_origin_to_label_studio():
    assert COMPOSE["services"]["label-studio"]["environment"]["CSRF_TRUSTED_ORIGINS"] == "${CSRF_TRUSTED_ORIGINS:-}"

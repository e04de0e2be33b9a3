"""Chooses the proxy for a URL from the environment, by httpx's rules.

httpx has no public way to ask for its choice, so a test compares ours with a real client's.
"""

import ipaddress
from urllib.request import getproxies

import httpx

from msgflux.errors import ArgumentError


def proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    """The proxy to go through, or `None` to connect directly."""
    try:
        address = _proxy_address(url)
        if not address:
            return None
        return httpx.Proxy(address if "://" in address else f"http://{address}")
    except (ValueError, httpx.InvalidURL):  # their text may quote a password
        raise ArgumentError(
            "The proxy settings are not valid. HTTP_PROXY, HTTPS_PROXY and ALL_PROXY take an "
            "http, https or socks5 URL, and NO_PROXY takes hosts with commas between them."
        ) from None


def _proxy_address(url: httpx.URL) -> str | None:
    """Each setting is a rule for a pattern of URLs. The most specific one that matches wins."""
    settings = getproxies()
    exempt = [entry.strip() for entry in settings.get("no", "").split(",")]
    if "*" in exempt:
        return None
    rules: dict[str, str | None] = {
        f"{scheme}://": settings[scheme] for scheme in (url.scheme, "all") if settings.get(scheme)
    }
    rules.update((_pattern(entry), None) for entry in exempt if entry)
    matching = [pattern for pattern in rules if _matches(httpx.URL(pattern), url)]
    return rules[max(matching, key=_specificity)] if matching else None


def _pattern(entry: str) -> str:
    """An entry of NO_PROXY as a URL, in which a `*` before the host takes in its subdomains."""
    if "://" in entry:
        return entry
    try:
        version = ipaddress.ip_address(entry.partition("/")[0]).version
    except ValueError:
        return f"all://{entry}" if entry.lower() == "localhost" else f"all://*{entry}"
    return f"all://[{entry}]" if version == 6 else f"all://{entry}"


def _matches(pattern: httpx.URL, url: httpx.URL) -> bool:
    if pattern.scheme not in ("", "all", url.scheme) or pattern.port not in (None, url.port):
        return False
    domain = pattern.host.removeprefix("*")
    if domain in ("", url.host):
        return True
    return pattern.host.startswith("*") and url.host.endswith(f".{domain.removeprefix('.')}")


def _specificity(pattern: str) -> tuple[bool, bool, bool]:
    url = httpx.URL(pattern)
    return url.port is not None, url.host not in ("", "*"), url.scheme not in ("", "all")

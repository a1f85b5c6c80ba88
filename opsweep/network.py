"""Which addresses stay on this host."""

import ipaddress
from urllib.parse import urlsplit


def is_loopback(address: str) -> bool:
    """Of a host, `host:port`, or a URL."""
    try:
        url = address if "://" in address else f"//{address}"
        host = address if address == "::1" else urlsplit(url).hostname
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False

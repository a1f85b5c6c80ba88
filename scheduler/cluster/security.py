"""Mutual TLS. Whoever reaches a scheduler or a worker can run code there, so it is the default everywhere.

That includes loopback, which every user of the host can reach.
"""

import datetime
import os
import socket
import ssl
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed import Security
from distributed.comm.addressing import get_address_host_port
from distributed.comm.registry import get_backend
from platformdirs import user_config_path

from ...errors import InputError, quoted
from ...network import is_loopback

# Dask always serves HTTP, without authentication, and by default on every interface.
LOOPBACK_HTTP = "127.0.0.1:0"
VALID_DAYS = 3650
FILES = ("ca.pem", "member.pem", "member.key")
TLS_ALERT = b"\x15\x03"
LISTENING = "0A"  # a socket's state in /proc/net/tcp


def certificate_folder(chosen: Path | None) -> Path:
    return Path(chosen or os.environ.get("OPSWEEP_TLS") or user_config_path("opsweep") / "tls").absolute()


def choose_security(address: str, folder: Path | None, insecure: bool) -> Security | None:
    """TLS, unless `--insecure` is given. On loopback it needs no setting up."""
    _check_address(address)
    if insecure and (folder or address.startswith("tls://")):
        raise InputError("--insecure does without TLS; leave it out, or give a tcp:// address and no --tls")
    if insecure:
        return None
    if address.startswith("tcp://") and not is_loopback(address):
        raise InputError(
            f"{address} is not encrypted; use tls://, or pass --insecure on a network that you trust"
        )
    if folder or os.environ.get("OPSWEEP_TLS"):
        return load_security(certificate_folder(folder))
    if (configured := Security()).get_tls_config_for_role("client")["ca_file"]:
        return configured  # an existing cluster's own Dask configuration
    usual = certificate_folder(None)
    return load_security(_own_certificates() if is_loopback(address) and not usual.exists() else usual)


def _own_certificates() -> Path:
    """For this user on this host, made when first needed."""
    folder = user_config_path("opsweep", ensure_exists=True) / "loopback"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
            make_certificates(draft := Path(temporary, "draft"))
            with suppress(OSError):  # a scheduler and a worker may start together, and the first wins
                draft.rename(folder)
    return folder


def lacks_tls(address: str, seconds: float) -> bool:
    """Whether a scheduler answers without TLS. Dask then speaks first, whereas TLS waits for the client."""
    with socket.create_connection(_host_and_port(address), seconds) as peer:
        peer.shutdown(socket.SHUT_WR)
        try:
            return peer.recv(len(TLS_ALERT)) not in (b"", TLS_ALERT)
        except ConnectionResetError:
            return False


def is_own_port(address: str) -> bool:
    """Whether this user or root, and nobody else, listens on a loopback address's port."""
    port = f":{_host_and_port(address)[1]:04X}"
    rows = [
        line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()
    ]
    users = {int(row[7]) for row in rows if row[1].endswith(port) and row[3] == LISTENING}
    return bool(users) and users <= {0, os.geteuid()}


def _host_and_port(address: str) -> tuple[str, int]:
    try:
        return get_address_host_port(address)
    except ValueError as error:
        raise InputError(f"{quoted(address)} is not an address such as tls://head:8786: {error}") from None


def _check_address(address: str) -> None:
    scheme, _, place = address.rpartition("://")
    try:
        get_backend(scheme or "tcp")
        if place.rpartition("]")[2].count(":") == 1:  # else it has no port, or is a bare IPv6 host
            urlsplit(f"//{place}").port  # noqa: B018 - raises for a bad one
    except ValueError as error:
        raise InputError(f"{quoted(address)} is not an address such as tls://head:8786: {error}") from None


def load_security(folder: Path) -> Security:
    authority, certificate, key = (str(folder / name) for name in FILES)
    if missing := [name for name in FILES if not os.access(folder / name, os.R_OK)]:
        raise InputError(
            f"{folder} has no {missing[0]}. Run `opsweep certs` once and copy that folder to every host, "
            "or pass --insecure on a network that you trust"
        )
    roles = {
        f"tls_{role}_{part}": file
        for role in ("client", "scheduler", "worker")
        for part, file in (("cert", certificate), ("key", key))
    }
    security = Security(require_encryption=True, tls_ca_file=authority, **roles)
    try:
        security.get_connection_args("client")
    except ssl.SSLError as error:
        raise InputError(f"the certificates in {folder} are damaged; copy them again ({error})") from None
    return security


def make_certificates(folder: Path) -> None:
    """An authority, and one certificate that all members share. The authority's key is not kept."""
    if any((folder / name).exists() for name in FILES):
        raise InputError(f"{folder} holds certificates already; remove them first to make new ones")
    authority_key, member_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    certificates = [_certificate(key, authority_key) for key in (authority_key, member_key)]
    private = member_key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in zip(FILES, [*certificates, private], strict=True):
        (folder / name).touch(mode=0o600)
        (folder / name).write_bytes(content)


def _certificate(key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey) -> bytes:
    def name(is_authority: bool) -> x509.Name:
        return x509.Name.from_rfc4514_string(f"CN=opsweep {'authority' if is_authority else 'member'}")

    is_authority, now = key is signer, datetime.datetime.now(datetime.UTC)
    unused = ("content_commitment", "key_encipherment", "data_encipherment", "key_agreement", "crl_sign")
    denied = dict.fromkeys((*unused, "encipher_only", "decipher_only"), False)
    usage = x509.KeyUsage(digital_signature=True, key_cert_sign=is_authority, **denied)
    issuer_key = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(name(is_authority))
        .issuer_name(name(True))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))  # hosts' clocks differ
        .not_valid_after(now + datetime.timedelta(days=VALID_DAYS))
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
        # Python 3.13 verifies strictly, and asks for these three.
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(issuer_key, critical=False)
        .sign(signer, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )

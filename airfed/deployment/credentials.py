"""A federation's certificate authority, server certificate, node keys and operator's token."""

import ipaddress
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_pem_private_key,
)

LIFETIME = timedelta(days=825)
AUTHORITY_LIFETIME = timedelta(days=7300)
CLOCK_SKEW = timedelta(days=1)
AUTHORITY_NAME = "airfed authority"


@dataclass(frozen=True)
class Authority:
    certificate: bytes
    key: bytes


@dataclass(frozen=True)
class ServerCredentials:
    authority: bytes
    certificate: bytes
    key: bytes


def new_authority() -> Authority:
    key = _new_key()
    return Authority(_sign(_draft(AUTHORITY_NAME, key, AUTHORITY_LIFETIME, key), key), _pem(key))


def issue_server_credentials(
    hosts: list[str], authority: Authority | None = None
) -> ServerCredentials:
    """Without an `authority`, a new one signs this one certificate and is not kept."""
    authority, key = authority or new_authority(), _new_key()
    signer = load_pem_private_key(authority.key, password=None)
    if not isinstance(signer, ec.EllipticCurvePrivateKey):
        raise ValueError("the authority's key is not an elliptic-curve key")
    names = x509.SubjectAlternativeName([_host_name(host) for host in dict.fromkeys(hosts)])
    draft = _draft("airfed server", key, LIFETIME, signer).add_extension(names, critical=False)
    return ServerCredentials(authority.certificate, _sign(draft, signer), _pem(key))


def new_token() -> str:
    """In one letter case, since nginx's `map` ignores case."""
    return secrets.token_hex(32)


def new_node_key() -> tuple[bytes, bytes]:
    """A private and a public key in OpenSSH's format, which Flower's node authentication takes."""
    key = _new_key()
    return (
        key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()),
        key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH),
    )


def _draft(
    subject: str,
    key: ec.EllipticCurvePrivateKey,
    lifetime: timedelta,
    signer: ec.EllipticCurvePrivateKey,
) -> x509.CertificateBuilder:
    is_authority, now = key is signer, datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    signer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(_name(subject))
        .issuer_name(_name(AUTHORITY_NAME))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(signer_id, critical=False)
    )


def _sign(draft: x509.CertificateBuilder, signer: ec.EllipticCurvePrivateKey) -> bytes:
    return draft.sign(signer, hashes.SHA384()).public_bytes(Encoding.PEM)


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP384R1())


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)

"""The certificate authority that a token stands for.

Every holder of the token derives the same key, so each can issue itself a certificate and check
the others'. Clients of other versions derive it too: the salt, the cost and the names are protocol.
The certificates hold for all time, since they are worth just what the token is, and end with it.
"""

from __future__ import annotations

import hashlib
import ipaddress
import re
from collections.abc import Sequence
from datetime import datetime, timezone

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from shoal.wire.sockets import is_ip
from shoal.wire.tokens import as_bytes

_SALT = b"shoal authority 1"
_CURVE = ec.SECP256R1()  # gRPC and browsers do not take Ed25519
_CURVE_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551
_FROM = datetime(1970, 1, 1, tzinfo=timezone.utc)
_UNTIL = datetime(9999, 12, 31, 23, 59, 59, tzinfo=timezone.utc)  # RFC 5280's "no expiry"
_PEM = serialization.Encoding.PEM


def issue(token: str, hosts: Sequence[str]) -> tuple[str, bytes, bytes, bytes]:
    """The authority's name and certificate, then a new certificate from it and that one's key."""
    # 64 spare bits make the remainder as good as uniform, as in FIPS 186-5, A.2.1.
    seed = Scrypt(_SALT, length=40, n=2**13, r=8, p=1).derive(as_bytes(token))
    own_key = ec.derive_private_key(int.from_bytes(seed, "big") % (_CURVE_ORDER - 1) + 1, _CURVE)
    point = own_key.public_key().public_bytes(
        serialization.Encoding.X962, serialization.PublicFormat.UncompressedPoint
    )
    name = f"{hashlib.sha256(point).hexdigest()[:16]}.token.shoal"
    issuer = f"Shoal authority {name}"
    key_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(own_key.public_key())

    def begin(
        subject: str, key: ec.EllipticCurvePrivateKey, is_ca: bool
    ) -> x509.CertificateBuilder:
        usage = x509.KeyUsage(
            digital_signature=not is_ca,
            key_cert_sign=is_ca,
            crl_sign=is_ca,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        return (
            x509.CertificateBuilder()
            .issuer_name(_named(issuer))
            .subject_name(_named(subject))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(_FROM)
            .not_valid_after(_UNTIL)
            .add_extension(x509.BasicConstraints(is_ca, 0 if is_ca else None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(key_id, critical=False)
        )

    key = ec.generate_private_key(_CURVE)
    server = (
        begin(name, key, is_ca=False)
        .add_extension(x509.SubjectAlternativeName(_alternatives([name, *hosts])), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    return (
        name,
        begin(issuer, own_key, is_ca=True).sign(own_key, hashes.SHA256()).public_bytes(_PEM),
        server.sign(own_key, hashes.SHA256()).public_bytes(_PEM),
        key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )


def _named(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _alternatives(hosts: Sequence[str]) -> list[x509.GeneralName]:
    return [
        x509.IPAddress(ipaddress.ip_address(host)) if is_ip(host) else x509.DNSName(host)
        for host in dict.fromkeys(hosts)
        if is_ip(host) or re.fullmatch(r"[-.a-zA-Z0-9]+", host)
    ]

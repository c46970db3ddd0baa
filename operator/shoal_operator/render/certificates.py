"""Makes a cluster's certificate authority, and the certificate that its nodes share."""

from __future__ import annotations

import ipaddress
from dataclasses import dataclass
from datetime import datetime, timezone

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from shoal_operator.render import names
from shoal_operator.spec.objects import Cluster

DAY_S = 86400
AUTHORITY_LIFE_S = 3650 * DAY_S
CERTIFICATE_LIFE_S = 365 * DAY_S
_CLOCK_SKEW_S = 3600
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class KeyPair:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def read(cls, certificate_pem: bytes, key_pem: bytes) -> KeyPair | None:
        """None unless both are sound and belong together."""
        try:
            certificate = x509.load_pem_x509_certificate(certificate_pem)
            key = serialization.load_pem_private_key(key_pem, password=None)
        except (ValueError, TypeError):
            return None
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return cls(certificate, key) if key.public_key() == certificate.public_key() else None
        return None

    def files(self, stem: str) -> dict[str, bytes]:
        key = self.key.private_bytes(
            _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return {f"{stem}.crt": as_pem([self.certificate]), f"{stem}.key": key}


def as_pem(certificates: list[x509.Certificate]) -> bytes:
    return b"".join(each.public_bytes(_PEM) for each in certificates)


def host_names(cluster: Cluster) -> list[x509.GeneralName]:
    """By which a client may reach the head: through its Services, or a forwarded port."""
    custom = cluster.spec.head_group_spec.head_service.metadata.name
    space = cluster.id.namespace
    ends = ("", f".{space}", f".{space}.svc", f".{space}.svc.cluster.local")
    services = dict.fromkeys(filter(None, (names.service(cluster.id), custom, *cluster.aliases)))
    hosts = [service + end for service in services for end in ends] + ["localhost"]
    loopback = map(ipaddress.ip_address, ("127.0.0.1", "::1"))
    return [*map(x509.DNSName, hosts), *map(x509.IPAddress, loopback)]


def new_authority(now: float) -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    # Two authorities of one cluster are trusted side by side, and are looked up by name.
    key_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key()).digest
    name = _named(f"Shoal cluster authority {key_id.hex()[:16]}")
    signs_certificates = x509.KeyUsage(*[False] * 5, True, True, False, False)  # type: ignore[call-arg]
    draft = (
        _draft(name, key, now, AUTHORITY_LIFE_S)
        .issuer_name(name)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
    )
    return KeyPair(draft.sign(key, hashes.SHA256()), key)


def new_certificate(authority: KeyPair, hosts: list[x509.GeneralName], now: float) -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key())
    uses = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
    draft = (
        _draft(_named("Shoal node"), key, now, CERTIFICATE_LIFE_S)
        .issuer_name(authority.certificate.subject)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .add_extension(issuer, critical=False)
        .add_extension(uses, critical=False)
    )
    return KeyPair(draft.sign(authority.key, hashes.SHA256()), key)


def _draft(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, now: float, life_s: int
) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime.fromtimestamp(now - _CLOCK_SKEW_S, timezone.utc),
        not_valid_after=datetime.fromtimestamp(now + life_s, timezone.utc),
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _named(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])

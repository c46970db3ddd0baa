"""Keeps a cluster's own authority and certificate in date.

Each is renewed when a third of its life is left. Pods see a changed Secret at different times, so
a new authority comes in three steps, with an overlap after each: it is trusted beside the old one,
then it signs the certificate, and then the old one is dropped.
"""

from __future__ import annotations

from cryptography import x509

from shoal_operator.render.certificates import (
    DAY_S,
    KeyPair,
    as_pem,
    new_authority,
    new_certificate,
)

OVERLAP_S = DAY_S

Files = dict[str, bytes]


def renew_authority(files: Files, now: float) -> KeyPair:
    stored = KeyPair.read(files.get("ca.crt", b""), files.get("ca.key", b""))
    return stored if stored and not _is_due(stored.certificate, now) else new_authority(now)


def renew_certificate(
    files: Files, changed_at: float, authority: KeyPair, hosts: list[x509.GeneralName], now: float
) -> Files:
    """What the nodes' Secret should hold, given what it has held since `changed_at`."""
    newest = authority.certificate
    try:
        trusted = x509.load_pem_x509_certificates(files.get("ca.crt", b""))
    except ValueError:
        trusted = []
    trusted = [each for each in trusted if _left_s(each, now) > 0]
    own = KeyPair.read(files.get("tls.crt", b""), files.get("tls.key", b""))
    if own and not any(own.certificate.issuer == each.subject for each in trusted):
        own = None
    settled = newest in trusted and now >= changed_at + OVERLAP_S
    if newest not in trusted:
        trusted.append(newest)

    if own is None or _left_s(own.certificate, now) < OVERLAP_S:  # too late for an overlap
        own = new_certificate(authority, hosts, now)
    elif own.certificate.issuer != newest.subject:
        own = new_certificate(authority, hosts, now) if settled else own
    elif _is_due(own.certificate, now) or _hosts(own.certificate) != hosts:
        own = new_certificate(authority, hosts, now)
    elif settled:
        trusted = [newest]
    return own.files("tls") | {"ca.crt": as_pem(trusted)}


def _left_s(certificate: x509.Certificate, now: float) -> float:
    return certificate.not_valid_after_utc.timestamp() - now


def _is_due(certificate: x509.Certificate, now: float) -> bool:
    life = certificate.not_valid_after_utc - certificate.not_valid_before_utc
    return _left_s(certificate, now) < life.total_seconds() / 3


def _hosts(certificate: x509.Certificate) -> list[x509.GeneralName]:
    values = [each.value for each in certificate.extensions]
    return [
        name for each in values if isinstance(each, x509.SubjectAlternativeName) for name in each
    ]

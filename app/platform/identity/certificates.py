"""Clients' certificates, and the tokens that are bound to them (RFC 8705)."""

import time
from base64 import b64decode, urlsafe_b64encode
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import unquote_to_bytes

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.hashes import SHA256

from app.platform.identity.settings import TlsSettings
from app.platform.problems import certificate_required

# The key under which a request's state holds the client certificate of its connection.
CERTIFICATE_KEY = "client_certificate"
CACHE_SIZE = 1_000


class ClientCertificate(NamedTuple):
    thumbprint: str
    valid_from: float
    valid_until: float

    @classmethod
    def of(cls, certificate: x509.Certificate) -> Self:
        return cls(
            urlsafe_b64encode(certificate.fingerprint(SHA256())).decode().rstrip("="),
            certificate.not_valid_before_utc.timestamp(),
            certificate.not_valid_after_utc.timestamp(),
        )


def read_certificates(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except ValueError:
        raise ValueError(f"{path} is not a certificate in PEM.") from None


class CertificateChecker:
    def __init__(self, settings: TlsSettings) -> None:
        ca_file = settings.tls_client_ca_file
        self.are_required = ca_file is not None
        self._authorities = read_certificates(ca_file) if ca_file else []
        self._header = (settings.client_certificate_header or "").lower().encode()
        self._proxies = settings.trusted_proxies
        self._is_proxy = lru_cache(CACHE_SIZE)(self._is_among_proxies)
        self._forwarded = lru_cache(CACHE_SIZE)(self._read_forwarded)

    def check(self, thumbprint: str, scope: Mapping[str, Any], headers: dict[bytes, bytes]) -> None:
        """Refuses a request that did not come with this certificate."""
        if self._header and scope["client"] and self._is_proxy(scope["client"][0]):
            # The proxy forwards the client's certificate. The connection's own is the proxy's.
            client = self._forwarded(headers.get(self._header, b""))
        else:
            client = scope["state"].get(CERTIFICATE_KEY)
        if client is None:
            raise certificate_required(
                "The token needs its certificate, and no trusted one was sent."
            )
        if client.thumbprint != thumbprint:
            raise certificate_required("The token is bound to another certificate.")
        # A connection can outlive its certificate.
        if not client.valid_from <= time.time() <= client.valid_until:
            raise certificate_required("The certificate has expired, or is not valid yet.")

    def _is_among_proxies(self, host: str) -> bool:
        address = ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address
        return any(address in network for network in self._proxies)

    def _read_forwarded(self, header: bytes) -> ClientCertificate | None:
        """Takes URL-encoded PEM, or DER in base64, bare or between colons (RFC 9440)."""
        text = unquote_to_bytes(header)
        try:
            if text.startswith(b"-----"):
                certificate = x509.load_pem_x509_certificate(text)
            else:
                certificate = x509.load_der_x509_certificate(b64decode(text.split(b",")[0]))
        except (ValueError, x509.InvalidVersion):
            return None
        for authority in self._authorities:
            with suppress(ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
                certificate.verify_directly_issued_by(authority)
                return ClientCertificate.of(certificate)
        return None

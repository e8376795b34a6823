"""Terminates TLS in the API's own processes, and reads the client's certificate."""

import ssl
from pathlib import Path
from typing import Any

import structlog
from cryptography import x509

from app.platform.identity.certificates import CERTIFICATE_KEY, ClientCertificate
from app.platform.identity.settings import TlsSettings
from app.platform.server.protocol import CoalescingHttp

log = structlog.get_logger()


class ClientCertificateHttp(CoalescingHttp):
    """Puts the client's certificate in the request's state, which uvicorn does not do."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        tls = transport.get_extra_info("ssl_object")
        if der := tls and tls.getpeercert(binary_form=True):
            try:
                client = ClientCertificate.of(x509.load_der_x509_certificate(der))
            except (ValueError, x509.InvalidVersion):  # OpenSSL's parser is more lenient.
                return
            self.app_state = {**self.app_state, CERTIFICATE_KEY: client}

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        # uvicorn appends a body's trailers to this list. Without a new list, a trailer could pose
        # as a header from the proxy.
        self.headers = []


class _ServerCertificate:
    """Reloads the certificate and key when their files change, and keeps the last good pair."""

    def __init__(self, certificate: Path, key: Path, client_ca: Path | None) -> None:
        self._files = certificate, key
        self._client_ca = client_ca.read_text("ascii", errors="ignore") if client_ca else None
        self._seen = self._versions()
        self.context = self._load()
        # OpenSSL calls it in every handshake, also for a client that names no server.
        self.context.sni_callback = self._choose

    def _versions(self) -> list[tuple[int, int, int]]:
        return [(s.st_ino, s.st_ctime_ns, s.st_size) for s in map(Path.stat, self._files)]

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            # Without the empty password, OpenSSL would ask for one at the terminal.
            context.load_cert_chain(*self._files, password="")
        except ssl.SSLError as error:
            raise ValueError(
                "BOLSO_TLS_CERTIFICATE_FILE and BOLSO_TLS_KEY_FILE must be a certificate and its "
                f"unencrypted key, in PEM: {error}"
            ) from None
        if self._client_ca:
            # A certificate is optional here. Only processors need one, and the role is known only
            # from the token.
            context.verify_mode = ssl.CERT_OPTIONAL
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            context.load_verify_locations(cadata=self._client_ca)
        return context

    def _choose(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        try:
            if (versions := self._versions()) != self._seen:
                self._seen = versions
                self.context = self._load()
                log.info("certificate_renewed")
        except (OSError, ValueError) as error:
            log.warning("certificate_not_renewed", error=str(error))
        connection.context = self.context


def server_context(*_: object) -> ssl.SSLContext:
    """Builds the server's TLS context. It is uvicorn's `ssl_context_factory`."""
    tls = TlsSettings()
    assert tls.tls_certificate_file
    assert tls.tls_key_file
    files = tls.tls_certificate_file, tls.tls_key_file, tls.tls_client_ca_file
    return _ServerCertificate(*files).context

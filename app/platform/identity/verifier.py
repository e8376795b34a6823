"""Turns an Authorization header into a caller."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import jwt
from cachetools import FIFOCache
from pydantic import ValidationError

from app.platform.identity.callers import Caller, Role
from app.platform.identity.certificates import ClientCertificates
from app.platform.identity.keys import ALGORITHMS, KeySet
from app.platform.identity.rates import Allowance, Allowances
from app.platform.identity.settings import RateSettings, TlsSettings
from app.platform.identity.shares import Shares
from app.platform.problems import certificate_required, unauthenticated
from app.platform.settings import VerifierSettings

MAX_HEADER_BYTES = 8192
# A signature costs more than the rest of a purchase, and a processor reuses its token.
REMEMBERED_TOKENS = 2_000


class Bearer:
    """A verified token, and what is left to check for each request."""

    def __init__(
        self, caller: Caller, allowance: Allowance, certificates: ClientCertificates
    ) -> None:
        self.caller = caller
        self.tenant = caller.own_wallet
        self.expires = caller.exp
        self._thumbprint = caller.cnf.thumbprint if caller.cnf else None
        self.allowance = allowance
        self._certificates = certificates

    def admit(self, scope: Mapping[str, Any], headers: dict[bytes, bytes]) -> bool:
        """Raises without the token's certificate. False if the client is over its rate limit."""
        # First, so that a stolen token can't spend its owner's allowance.
        if self._thumbprint:
            self._certificates.check(self._thumbprint, scope, headers)
        return self.allowance.take()


class Verifier:
    def __init__(self, settings: VerifierSettings) -> None:
        self._settings = settings
        self._verified: FIFOCache[bytes, Bearer] = FIFOCache(REMEMBERED_TOKENS)
        self._keys = KeySet(settings, on_change=self._verified.clear)
        self._certificates = ClientCertificates(TlsSettings())
        rates = RateSettings()
        self._allowances = Allowances(rates)
        self.shares = Shares(rates.tenant_share)

    def remembered(self, header: bytes) -> Bearer | None:
        try:
            bearer = self._verified[header]
        except KeyError:
            return None
        return bearer if time.time() < bearer.expires else None

    async def verify(self, header: bytes) -> Bearer:
        caller = await self._read(header)
        if caller.role is Role.PROCESSOR and self._certificates.are_required and not caller.cnf:
            raise certificate_required("A processor's token must be bound to its certificate.")
        bearer = Bearer(caller, self._allowances.of(caller), self._certificates)
        self._verified[header] = bearer
        return bearer

    async def _read(self, header: bytes) -> Caller:
        scheme, _, token = header.partition(b" ")
        if scheme.lower() != b"bearer" or len(header) > MAX_HEADER_BYTES:
            raise unauthenticated("Send a JWT as `Authorization: Bearer <token>`.")
        try:
            return Caller.model_validate(await self._claims(token.strip()))
        except jwt.PyJWTError as error:
            raise unauthenticated(f"The token is not valid: {error}") from None
        except ValidationError as error:
            fault = error.errors()[0]
            claim = ".".join(map(str, fault["loc"])) or "claims"
            raise unauthenticated(f"The token is not valid: {claim}: {fault['msg']}") from None

    async def _claims(self, token: bytes) -> dict[str, Any]:
        for key in await self._keys.find(jwt.get_unverified_header(token).get("kid")):
            with suppress(jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
                return jwt.decode(
                    token,
                    key,
                    algorithms=ALGORITHMS,
                    issuer=self._settings.jwt_issuer,
                    audience=self._settings.jwt_audience,
                    # An issuer whose clock is a moment ahead stamps `iat` in our future.
                    options={"require": ["iss", "aud", "exp", "sub"], "verify_iat": False},
                )
        raise unauthenticated("The token was signed with a key that the issuer doesn't list.")

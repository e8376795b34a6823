"""Turns an Authorization header into a caller."""

import time

import jwt
from cachetools import FIFOCache
from pydantic import ValidationError

from app.identity.callers import Caller
from app.identity.keys import ALGORITHMS, KeySet
from app.problems import RefusedError
from app.settings import VerifierSettings

MAX_HEADER_BYTES = 8192
# A signature costs more than the rest of a purchase, and a processor reuses its token.
REMEMBER_SECONDS = 60
REMEMBERED_TOKENS = 2_000


class Verifier:
    def __init__(self, settings: VerifierSettings) -> None:
        self._settings = settings
        self._keys = KeySet(settings)
        self._verified: FIFOCache[bytes, tuple[Caller, float]] = FIFOCache(REMEMBERED_TOKENS)

    async def caller(self, header: bytes) -> Caller:
        remembered = self._verified.get(header)
        if remembered and time.time() < remembered[1]:
            return remembered[0]
        caller = await self._verify(header)
        self._verified[header] = caller, min(caller.exp, time.time() + REMEMBER_SECONDS)
        return caller

    async def _verify(self, header: bytes) -> Caller:
        scheme, _, token = header.partition(b" ")
        if scheme.lower() != b"bearer" or len(header) > MAX_HEADER_BYTES:
            raise _unauthenticated("Send a JWT as `Authorization: Bearer <token>`.")
        try:
            key = await self._keys.find(jwt.get_unverified_header(token.strip()).get("kid"))
            if key is None:
                raise _unauthenticated(
                    "The token was signed with a key that the issuer doesn't list."
                )
            claims = jwt.decode(
                token.strip(),
                key,
                algorithms=ALGORITHMS,
                issuer=self._settings.jwt_issuer,
                audience=self._settings.jwt_audience,
                # An issuer whose clock is a moment ahead stamps `iat` in our future.
                options={"require": ["iss", "aud", "exp", "sub"], "verify_iat": False},
            )
            return Caller.model_validate(claims)
        except jwt.PyJWTError as error:
            raise _unauthenticated(f"The token is not valid: {error}") from None
        except ValidationError as error:
            fault = error.errors()[0]
            claim = fault["loc"][0] if fault["loc"] else "claims"
            raise _unauthenticated(f"The token is not valid: {claim}: {fault['msg']}") from None


def _unauthenticated(detail: str) -> RefusedError:
    return RefusedError(401, "unauthenticated", detail, headers={"WWW-Authenticate": "Bearer"})

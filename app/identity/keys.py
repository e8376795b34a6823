"""The issuer's public keys."""

import asyncio
import time

import jwt
import structlog

from app.problems import unavailable
from app.settings import VerifierSettings

REFRESH_SECONDS = 300
# A token with an unknown key makes us ask again, but no more often than this.
COOLDOWN_SECONDS = 5
FETCH_SECONDS = 2
# Never HMAC: a key set is public, so a shared secret in it would let anyone sign.
ALGORITHMS = [
    "RS256",
    "RS384",
    "RS512",
    "PS256",
    "PS384",
    "PS512",
    "ES256",
    "ES384",
    "ES512",
    "EdDSA",
]

log = structlog.get_logger()


class KeySet:
    """Keeps the last good keys while the issuer is down, so that purchases go on."""

    def __init__(self, settings: VerifierSettings) -> None:
        self._settings = settings
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._failed = False
        self._asked_at = -float("inf")
        self._asking: asyncio.Task[None] | None = None

    async def find(self, key_id: str | None) -> jwt.PyJWK | None:
        known = key_id in self._keys
        if time.monotonic() - self._asked_at > (REFRESH_SECONDS if known else COOLDOWN_SECONDS):
            self._asked_at = time.monotonic()
            self._asking = asyncio.create_task(self._refresh())
        if not known and self._asking:
            await asyncio.shield(self._asking)
            if self._failed:
                raise unavailable("The token issuer's keys can't be read.")
        return self._keys.get(key_id)

    def read(self) -> dict[str | None, jwt.PyJWK]:
        if self._settings.jwks_file:
            key_set = jwt.PyJWKSet.from_json(self._settings.jwks_file.read_text(encoding="utf-8"))
        else:
            url = str(self._settings.jwks_url)
            key_set = jwt.PyJWKClient(url, timeout=FETCH_SECONDS).get_jwk_set()
        keys = {
            key.key_id: key
            for key in key_set.keys
            if key.public_key_use in ("sig", None) and key.algorithm_name in ALGORITHMS
        }
        if not keys:
            raise jwt.PyJWKSetError("The key set has no public key for signatures.")
        # OpenID Connect lets an issuer with one key leave `kid` out of its tokens.
        return keys | {None: next(iter(keys.values()))} if len(keys) == 1 else keys

    async def _refresh(self) -> None:
        try:
            async with asyncio.timeout(2 * FETCH_SECONDS):
                self._keys = await asyncio.to_thread(self.read)
            self._failed = False
        except Exception as error:  # An issuer in trouble can answer anything.
            self._failed = True
            log.warning("keys_not_refreshed", error=repr(error))

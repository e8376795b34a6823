"""A local issuer, for development and load tests. In production, tokens come from your own."""

import json
import time
from hashlib import sha256
from pathlib import Path

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from app.identity.callers import Caller, Role
from app.settings import SignerSettings
from sharding.local.files import write_private

ALGORITHM = "ES256"
DEFAULT_HOURS = 24


def ensure_keys(folder: Path) -> tuple[Path, Path]:
    """Makes a private key unless there is one, and a key set of its public half. Returns both."""
    signing_key_file, jwks_file = folder / "signing-key.pem", folder / "jwks.json"
    if not signing_key_file.exists():
        pem = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        write_private(signing_key_file, pem)
    jwks_file.write_text(json.dumps({"keys": [_public_jwk(signing_key_file.read_bytes())]}))
    return signing_key_file, jwks_file


def sign_token(
    settings: SignerSettings,
    role: Role,
    subject: str,
    *,
    employer_id: str | None = None,
    wallet_id: str | None = None,
    hours: float = DEFAULT_HOURS,
) -> str:
    claims = {
        "iss": settings.jwt_issuer,
        "aud": settings.jwt_audience,
        "exp": int(time.time() + hours * 3600),
        "sub": subject,
        "role": role,
        "employer_id": employer_id,
        "wallet_id": wallet_id,
    }
    Caller.model_validate(claims)
    pem = settings.signing_key_file.read_bytes()
    return jwt.encode(
        {name: value for name, value in claims.items() if value is not None},
        pem,
        ALGORITHM,
        headers={"kid": _public_jwk(pem)["kid"]},
    )


def _public_jwk(pem: bytes) -> dict[str, str]:
    algorithm = jwt.get_algorithm_by_name(ALGORITHM)
    jwk = algorithm.to_jwk(algorithm.prepare_key(pem).public_key(), as_dict=True)
    return {
        **jwk,
        "alg": ALGORITHM,
        "use": "sig",
        "kid": sha256(jwk["x"].encode()).hexdigest()[:16],
    }

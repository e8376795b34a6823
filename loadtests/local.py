"""The settings of a deployment on this machine."""

from pathlib import Path

from app.platform.identity.signer import ensure_keys
from sharding.local.cluster import LocalCluster
from sharding.local.ports import HOST

ISSUER, AUDIENCE = "bolso-dev", "bolso"


def local_settings(cluster: LocalCluster, port: int) -> dict[str, str]:
    return {
        "BOLSO_API_URL": f"http://{HOST}:{port}",
        "BOLSO_DATABASE_URL": cluster.service_url,
        "BOLSO_ADMIN_DATABASE_URL": cluster.admin_url,
        "BOLSO_SPARE_NODES": ",".join(cluster.spare_nodes()),
        **token_settings(cluster.folder),
    }


def token_settings(folder: Path) -> dict[str, str]:
    signing_key, key_set = ensure_keys(folder)
    return {
        "BOLSO_JWT_ISSUER": ISSUER,
        "BOLSO_JWT_AUDIENCE": AUDIENCE,
        "BOLSO_JWKS_FILE": str(key_set),
        "BOLSO_SIGNING_KEY_FILE": str(signing_key),
    }

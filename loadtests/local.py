"""The settings of a deployment on this machine."""

from app.identity.signer import ensure_keys
from sharding.local.cluster import LocalCluster
from sharding.local.ports import HOST

ISSUER, AUDIENCE = "bolso-dev", "bolso"


def local_settings(cluster: LocalCluster, port: int) -> dict[str, str]:
    signing_key, key_set = ensure_keys(cluster.folder)
    return {
        "BOLSO_API_URL": f"http://{HOST}:{port}",
        "BOLSO_DATABASE_URL": cluster.service_url,
        "BOLSO_ADMIN_DATABASE_URL": cluster.admin_url,
        "BOLSO_SPARE_NODES": ",".join(cluster.spare_nodes()),
        "BOLSO_JWT_ISSUER": ISSUER,
        "BOLSO_JWT_AUDIENCE": AUDIENCE,
        "BOLSO_JWKS_FILE": str(key_set),
        "BOLSO_SIGNING_KEY_FILE": str(signing_key),
    }

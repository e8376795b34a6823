"""The database schema and its migrations."""

# The newest migration, here so that the service can check it without loading Alembic.
REVISION = "0003"
# Where the functions are that the service calls. sql/0003/90_version_fence.sql says why.
NAMESPACE = f"bolso_{REVISION}"
# Archiving takes it alone, and so does an upgrade. Whoever needs the archive to stay shares it.
ARCHIVE_LOCK = 0xB0153

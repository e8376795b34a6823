"""The database schema and its migrations. docs/schema.md says how to change them."""

# The newest migration. It is repeated here so that the service can check it without Alembic.
REVISION = "0005"
# Holds the functions that the service calls. functions/version_fence.sql says why.
NAMESPACE = f"bolso_{REVISION}"
# An advisory lock. Archiving and upgrades take it exclusively. A command that needs the set of
# archived months to stay the same takes it shared.
ARCHIVE_LOCK = 0xB0153

"""The schema of release 0.1.0, which is the oldest that can be upgraded.

It has no step, because a new database is made from tables/ and starts at the newest revision.
"""

revision = "0001"
down_revision = None

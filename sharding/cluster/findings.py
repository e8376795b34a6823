"""A fault that the doctor found, with its fix."""

from typing import Literal

import msgspec

Severity = Literal["error", "warning"]


class Finding(msgspec.Struct):
    check: str
    # An error stops a change.
    severity: Severity
    node: str
    problem: str
    fix: str

"""Puts a failure into words, without a traceback and without a setting's value."""

import os
import re

import psycopg
from psycopg.conninfo import conninfo_to_dict
from pydantic import ValidationError
from sqlalchemy.exc import DBAPIError

_PASSWORD = re.compile(r"(://[^\s:/@]*:)\S+(?=@)|(password=)(?:'[^']*'|[^\s&]+)")


def explain(error: BaseException) -> str:
    return _PASSWORD.sub(r"\1\2***", _describe(error))


def _describe(error: BaseException) -> str:
    match error:
        case BaseExceptionGroup():
            return _describe(error.exceptions[0])
        case DBAPIError() | psycopg.Error() if hasattr(error, "__notes__"):
            return error.__notes__[-1]
        case DBAPIError() if error.orig:
            return _describe(error.orig)
        case psycopg.Error():
            return _explain_bad_url() or f"PostgreSQL: {str(error).strip()}"
        case ValidationError():
            return _explain_fields(error)
    return str(error) or type(error).__name__


def _explain_bad_url() -> str | None:
    """libpq's own message quotes the part that it could not parse, often the password."""
    for name, url in sorted(os.environ.items()):
        if re.fullmatch(r"BOLSO_\w*DATABASE_URL", name) and not _is_well_formed(url):
            return (
                f"{name} is not of the form postgresql://USER@HOST:PORT/DATABASE. "
                "In a password, write @ as %40, / as %2F, % as %25 and a space as %20."
            )
    return None


def _is_well_formed(url: str) -> bool:
    try:
        parts = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        return False
    # An unescaped @ or / moves the rest of the password into one of these.
    host, port, database = (str(parts.get(name, "")) for name in ("host", "port", "dbname"))
    return "@" not in host[1:] + database and bool(re.fullmatch(r"[\d,]*", port))


def _explain_fields(error: ValidationError) -> str:
    settings = error.title.endswith("Settings")
    lines = []
    for fault in error.errors():
        name = "".join(f"BOLSO_{p}".upper() if settings else str(p) for p in fault["loc"][:1])
        message = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "missing":
            lines.append(f"{name} is not set")
        else:
            lines.append(f"{name}: {message}" if name else message)
    if any(fault["type"] == "missing" for fault in error.errors()):
        lines.append("To use those of `bolso dev`, run: set -a; . .bolso/env; set +a")
    return "\n       ".join(lines)

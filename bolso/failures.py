"""Puts a failure into words, without a traceback and without a setting's value."""

import psycopg
from pydantic import ValidationError
from sqlalchemy.exc import DBAPIError


def explain(error: BaseException) -> str:
    match error:
        case BaseExceptionGroup():
            return explain(error.exceptions[0])
        case DBAPIError() if error.orig:
            return explain(error.orig)
        case psycopg.Error():
            return f"PostgreSQL: {str(error).strip()}"
        case ValidationError():
            return _explain_fields(error)
    return str(error) or type(error).__name__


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

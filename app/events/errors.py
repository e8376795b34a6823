"""Why a sink cannot be set up or found."""

from importlib.util import find_spec


class SinkError(Exception):
    pass


def require_extra(extra: str, module: str, setting: str) -> None:
    if not find_spec(module):
        raise SinkError(f"{setting} needs an extra: pip install 'bolso[{extra}]'")

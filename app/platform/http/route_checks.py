"""Checks a request's role, query and body against what its route declares.

The gateway runs these checks, so a wrong role or query is refused before the body is read.
"""

from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl

from fastapi import FastAPI
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute, RouteContext, iter_route_contexts

from app.platform.http.access import Allow
from app.platform.http.bodies import MAX_BODY_BYTES, BodyLimit, check_keys
from app.platform.identity.callers import Caller
from app.platform.problems import MAX_FAULTS, bad_field, fault_at, malformed


class RouteCheck:
    def __init__(self, route: RouteContext, documented: dict[str, Any]) -> None:
        dependencies = list(_dependencies(route.dependant))
        self.matches = route.path_regex.match
        limits = (found.most_bytes for found in dependencies if isinstance(found, BodyLimit))
        self.body_limit = next(limits, MAX_BODY_BYTES)
        self._allows = [dependency for dependency in dependencies if isinstance(dependency, Allow)]
        self._takes_body = "requestBody" in documented
        self._is_parsed = route.body_field is not None
        self._parameters = [
            parameter["name"]
            for parameter in documented.get("parameters", ())
            if parameter["in"] == "query"
        ]

    def check(self, caller: Caller, query: bytes) -> None:
        for allow in self._allows:
            allow.check(caller)
        faults, seen = [], set[str]()
        for name, value in parse_qsl(query.decode("latin-1"), keep_blank_values=True)[:MAX_FAULTS]:
            if name not in self._parameters:
                known = ", ".join(self._parameters) or "none"
                faults.append(fault_at([name], f"unknown query parameter: this call takes {known}"))
            elif name in seen:
                faults.append(fault_at([name], "is given more than once"))
            elif not value:
                faults.append(fault_at([name], "has no value: give one, or leave it out"))
            seen.add(name)
        if faults:
            raise malformed(faults)

    def check_body(self, body: bytes) -> None:
        if self._is_parsed:
            check_keys(body)
        # An empty object is allowed. Some clients send one with every call, and it holds nothing
        # that we would ignore.
        elif not self._takes_body and body.strip() not in (b"", b"{}"):
            raise bad_field("body", "this call takes none")


class RouteChecks:
    def __init__(self, api: FastAPI) -> None:
        paths = api.openapi()["paths"]
        self._by_method: dict[str, list[RouteCheck]] = {}
        for route in iter_route_contexts(api.routes):
            if isinstance(route.original_route, APIRoute):
                for method in route.methods or ():
                    documented = paths.get(route.path_format, {}).get(method.lower(), {})
                    self._by_method.setdefault(method, []).append(RouteCheck(route, documented))

    def find(self, method: str, path: str) -> RouteCheck | None:
        """Returns the first match, as the router does. With none, the router answers 404 or 405."""
        candidates = self._by_method.get("GET" if method == "HEAD" else method, ())
        return next((route_check for route_check in candidates if route_check.matches(path)), None)


def _dependencies(dependant: Dependant) -> Iterator[object]:
    for child in dependant.dependencies:
        yield child.call
        yield from _dependencies(child)

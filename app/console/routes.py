"""The console's files. They hold no data: its pages call the API with the user's own token."""

from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse

from app.platform.problems import not_found

_FILES = {path.name: path for path in Path(__file__).with_name("static").iterdir()}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}

router = APIRouter(prefix="/console", include_in_schema=False)


@router.get("")
@router.get("/")
async def get_console() -> FileResponse:
    return await get_console_file("index.html")


@router.get("/{name}")
async def get_console_file(name: str) -> FileResponse:
    if name not in _FILES:
        raise not_found("file")
    return FileResponse(_FILES[name], headers=_HEADERS)

"""Warms up FastAPI and pydantic, by defining and calling routes of the usual kinds."""

# Annotations are not postponed here, since FastAPI reads them.
import importlib
from typing import Optional

from fastapi import Depends, FastAPI, HTTPException, Request
from pydantic import BaseModel, Field

from .sample_calls import call

importlib.import_module(".starlette", __package__)


class _Item(BaseModel):
    name: str = Field(min_length=1)
    tags: list[str] = []
    price: Optional[float] = None


async def _path_of(request: Request) -> str:
    return request.url.path


_application = FastAPI()


@_application.post("/items/{number}", response_model=_Item)
async def _create(number: int, item: _Item, path: str = Depends(_path_of)) -> _Item:
    return item


@_application.get("/items")
async def _search(limit: int = 10) -> dict[str, int]:
    if not limit:
        raise HTTPException(404)
    return {"limit": limit}


call(
    _application,
    [("POST /items/1", '{"name": "a"}'), ("POST /items/a", "{}"), ("GET /items?limit=0", ""), ("GET /items", "")],
)

"""Importing bundles."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response

from torchtrend.bundles import importing, packing
from torchtrend.bundles.contents import Imported
from torchtrend.errors import UsageError
from torchtrend.server.api.routes.common import AppService

FILE_AS_BODY = {
    "required": True,
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}

router = APIRouter(tags=["bundles"])


async def _file(request: Request) -> bytes:
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise UsageError("Send the file itself as the body, as `curl --data-binary @FILE` does.")
    return await request.body()


@router.post("/bundles", status_code=201, openapi_extra={"requestBody": FILE_AS_BODY})
def import_bundle(
    packed: Annotated[bytes, Depends(_file)], service: AppService, response: Response
) -> Imported:
    """Add the runs of a file from `torchtrend export --bundle`. Sent again, it answers 200."""
    imported = importing.add(service.database, packing.unpack(packed))
    response.status_code = 201 if imported.runs or imported.regressions else 200
    return imported

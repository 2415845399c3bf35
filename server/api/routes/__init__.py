"""The REST routes under /api/v1."""

from fastapi import APIRouter

from torchtrend.server.api.routes import (
    alerts,
    bisections,
    bundles,
    exports,
    history,
    listings,
    regressions,
    runs,
)
from torchtrend.server.api.routes.common import PREFIX
from torchtrend.server.api.schemas import Refusal

router = APIRouter(prefix=PREFIX, responses={422: {"model": Refusal}})
for module in (runs, exports, bundles, bisections, regressions, history, alerts, listings):
    router.include_router(module.router)

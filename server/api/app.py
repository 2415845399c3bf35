"""The FastAPI application: its routes, middleware and error handlers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from starlette.types import ASGIApp, Receive, Scope, Send

from torchtrend import __version__
from torchtrend.errors import NotFoundError, TooManyError, TorchtrendError, UsageError
from torchtrend.server.api.auth import AuthMiddleware
from torchtrend.server.api.metrics import Metrics
from torchtrend.server.api.refusals import DATABASE_DOWN, refusal
from torchtrend.server.api.response_cache import ResponseCache
from torchtrend.server.api.routes import browser, router
from torchtrend.server.api.routes.common import AppService
from torchtrend.server.api.schemas import describe_errors
from torchtrend.server.service import Service
from torchtrend.server.tasks import background

ERROR_STATUSES = {
    UsageError: 422,
    RequestValidationError: 422,
    NotFoundError: 404,
    TooManyError: 429,
    TorchtrendError: 503,
    OperationalError: 503,
}


def create_app(service: Service, dashboard: ASGIApp | None = None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with background.running(service):
            yield

    app = FastAPIOffline(
        title="torchtrend",
        summary="What got slower between PyTorch versions, by how much, and why.",
        version=__version__,
        redoc_url=None,  # it would fetch a logo from another host
        lifespan=lifespan,
    )
    app.state.service = service
    app.add_middleware(ResponseCache)
    app.add_middleware(AuthMiddleware)  # added last, so it runs first
    # AuthMiddleware checks tokens. HTTPBearer only gives the docs page a field for one.
    app.include_router(router, dependencies=[Depends(HTTPBearer(auto_error=False))])
    app.include_router(browser.router)
    for error_type, status in ERROR_STATUSES.items():
        app.add_exception_handler(error_type, partial(_handle_error, status))

    @app.get("/healthz", tags=["service"])
    def health(service: AppService) -> dict[str, str]:
        """Answer 200 while the database can be reached."""
        with service.database.read() as session:
            session.execute(select(1))
        return {"status": "ok"}

    @app.get("/metrics", tags=["service"], response_class=PlainTextResponse)
    def metrics(service: AppService) -> Response:
        """Return the metrics that Prometheus scrapes."""
        return Response(generate_latest(Metrics(service.database)), media_type=CONTENT_TYPE_LATEST)

    if dashboard is not None:
        app.router.default = _dashboard_fallback(dashboard, app.router.default)
    return app


def _dashboard_fallback(dashboard: ASGIApp, not_found: ASGIApp) -> ASGIApp:
    """Send unknown paths to the dashboard, except under /api, where they must give a 404."""

    async def fall_back(scope: Scope, receive: Receive, send: Send) -> None:
        is_api = scope["type"] != "http" or f"{scope['path']}/".startswith("/api/")
        await (not_found if is_api else dashboard)(scope, receive, send)

    return fall_back


async def _handle_error(status: int, request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return refusal(request, status, describe_errors(error.errors(), skip=1))
    is_database = isinstance(error, OperationalError)
    return refusal(request, status, DATABASE_DOWN if is_database else str(error))

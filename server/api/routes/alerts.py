"""Watches, rules, subscriptions and mail."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from torchtrend.server.api.routes.common import NOT_FOUND, PREFIX, Limit, Offset, TheService, paged
from torchtrend.server.api.schemas import (
    Mail,
    Page,
    Rule,
    RuleRequest,
    Subscription,
    SubscriptionRequest,
    Watch,
    WatchChange,
    WatchRequest,
)
from torchtrend.server.services import alerts
from torchtrend.server.tasks import watching

ONLY_A_DOCUMENT = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"

router = APIRouter(responses=NOT_FOUND)


@router.post("/watches", status_code=201, tags=["watches"])
def add_watch(body: WatchRequest, service: TheService, response: Response) -> Watch:
    """From now on, each new build on the index is measured against the one before it."""
    watch_id = watching.create(service, body)
    response.headers["Location"] = f"{PREFIX}/watches/{watch_id}"
    return alerts.watch(service, watch_id)


@router.get("/watches", tags=["watches"])
def list_watches(service: TheService) -> Page[Watch]:
    return Page(items=alerts.all_watches(service))


@router.get("/watches/{id}", tags=["watches"])
def read_watch(id: int, service: TheService) -> Watch:
    return alerts.watch(service, id)


@router.patch("/watches/{id}", tags=["watches"])
def pause_watch(id: int, body: WatchChange, service: TheService) -> Watch:
    """Once it is no longer paused, it catches up."""
    alerts.pause(service, id, body.paused)
    return alerts.watch(service, id)


@router.post("/watches/{id}/poll", tags=["watches"])
def poll_watch(id: int, service: TheService) -> Watch:
    """Ask the index now. A paused watch queues nothing."""
    watching.poll(service, id)
    return alerts.watch(service, id)


@router.delete("/watches/{id}", status_code=204, tags=["watches"])
def delete_watch(id: int, service: TheService) -> None:
    """Its runs stay."""
    alerts.delete(service, "watch", id)


@router.post("/rules", status_code=201, tags=["rules"])
def add_rule(body: RuleRequest, service: TheService) -> Rule:
    """Mute cases, or give them a threshold of their own. A newer rule wins over an older one."""
    return alerts.add_rule(service, body)


@router.get("/rules", tags=["rules"])
def list_rules(service: TheService) -> Page[Rule]:
    return Page(items=alerts.rules(service))


@router.delete("/rules/{id}", status_code=204, tags=["rules"])
def delete_rule(id: int, service: TheService) -> None:
    alerts.delete(service, "rule", id)


@router.post("/subscriptions", status_code=201, tags=["mail"])
def subscribe(body: SubscriptionRequest, service: TheService) -> Subscription:
    """An address with several subscriptions still gets one mail for a run."""
    return alerts.subscribe(service, body)


@router.get("/subscriptions", tags=["mail"])
def list_subscriptions(service: TheService) -> Page[Subscription]:
    return Page(items=alerts.subscriptions(service))


@router.delete("/subscriptions/{id}", status_code=204, tags=["mail"])
def delete_subscription(id: int, service: TheService) -> None:
    alerts.delete(service, "subscription", id)


@router.get("/mails", tags=["mail"])
def list_mails(
    service: TheService, request: Request, limit: Limit = 50, offset: Offset = 0
) -> Page[Mail]:
    """Newest first, with the webhooks' messages. One that is `kept` will not be sent."""
    return paged(request, alerts.mails(service, limit + 1, offset), limit, offset)


@router.get("/mails/{id}", tags=["mail"])
def read_mail(id: int, service: TheService) -> Mail:
    return alerts.mail(service, id)


@router.get("/mails/{id}/html", tags=["mail"], response_class=HTMLResponse)
def read_mail_as_html(id: int, service: TheService) -> Response:
    headers = {"Content-Security-Policy": ONLY_A_DOCUMENT}
    return HTMLResponse(alerts.mail_page(service, id), headers=headers)

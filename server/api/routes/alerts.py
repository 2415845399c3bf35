"""Watches, rules, subscriptions and mail."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

from torchtrend.server.api.routes.common import NOT_FOUND, PREFIX, AppService, Pager, paging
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

router = APIRouter(responses=NOT_FOUND)


@router.post("/watches", status_code=201, tags=["watches"])
def add_watch(body: WatchRequest, service: AppService, response: Response) -> Watch:
    """Measure each build that appears on the index against the one before it."""
    watch_id = watching.create(service, body)
    response.headers["Location"] = f"{PREFIX}/watches/{watch_id}"
    return alerts.watch(service, watch_id)


@router.get("/watches", tags=["watches"])
def list_watches(service: AppService) -> Page[Watch]:
    return Page(items=alerts.list_all(service, Watch))


@router.get("/watches/{id}", tags=["watches"])
def read_watch(id: int, service: AppService) -> Watch:
    return alerts.watch(service, id)


@router.patch("/watches/{id}", tags=["watches"])
def pause_watch(id: int, body: WatchChange, service: AppService) -> Watch:
    """Pause or resume a watch. A resumed watch queues the builds that it missed."""
    alerts.pause(service, id, body.paused)
    return alerts.watch(service, id)


@router.post("/watches/{id}/poll", tags=["watches"])
def poll_watch(id: int, service: AppService) -> Watch:
    """Ask the index now. A paused watch queues nothing."""
    watching.poll(service, id)
    return alerts.watch(service, id)


@router.delete("/watches/{id}", status_code=204, tags=["watches"])
def delete_watch(id: int, service: AppService) -> None:
    """Delete a watch, and keep its runs."""
    alerts.delete(service, Watch, id)


@router.post("/rules", status_code=201, tags=["rules"])
def add_rule(body: RuleRequest, service: AppService, response: Response) -> Rule:
    """Mute cases, or give them a threshold. The newest rule wins; sent again, it answers 200."""
    rule, is_new = alerts.add_rule(service, body)
    response.status_code = 201 if is_new else 200
    return rule


@router.get("/rules", tags=["rules"])
def list_rules(service: AppService) -> Page[Rule]:
    return Page(items=alerts.list_all(service, Rule))


@router.delete("/rules/{id}", status_code=204, tags=["rules"])
def delete_rule(id: int, service: AppService) -> None:
    alerts.delete(service, Rule, id)


@router.post("/subscriptions", status_code=201, tags=["mail"])
def subscribe(body: SubscriptionRequest, service: AppService, response: Response) -> Subscription:
    """Subscribe an address, which gets one mail for a run at most. Sent again, it answers 200."""
    subscription, is_new = alerts.subscribe(service, body)
    response.status_code = 201 if is_new else 200
    return subscription


@router.get("/subscriptions", tags=["mail"])
def list_subscriptions(service: AppService) -> Page[Subscription]:
    return Page(items=alerts.list_all(service, Subscription))


@router.delete("/subscriptions/{id}", status_code=204, tags=["mail"])
def delete_subscription(id: int, service: AppService) -> None:
    alerts.delete(service, Subscription, id)


@router.get("/mails", tags=["mail"])
def list_mails(service: AppService, pager: Annotated[Pager, paging(50)]) -> Page[Mail]:
    """List mail and webhook messages, newest first. One that is `kept` will not be sent."""
    return pager.fetch(partial(alerts.mails, service))


@router.get("/mails/{id}", tags=["mail"])
def read_mail(id: int, service: AppService) -> Mail:
    return alerts.mail(service, id)


@router.get("/mails/{id}/html", tags=["mail"], response_class=HTMLResponse)
def read_mail_as_html(id: int, service: AppService) -> Response:
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    return HTMLResponse(alerts.mail_page(service, id), headers={"Content-Security-Policy": policy})

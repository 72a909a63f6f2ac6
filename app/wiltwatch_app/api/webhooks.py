"""Admin-only routes for the webhook that is notified when a job ends."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import AliasPath, BaseModel, ConfigDict, Field

from wiltwatch_app.api.dependencies import Admin, Db
from wiltwatch_app.core.message_schemas import MessageInfo
from wiltwatch_app.core.names import Text
from wiltwatch_app.tasks import webhooks

router = APIRouter(tags=["service"])

EXAMPLE_URL = "https://gis.example/hooks/wiltwatch"


class WebhookIn(BaseModel):
    url: Text = Field(examples=[EXAMPLE_URL])


class WebhookOut(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    url: str | None = Field(None, description="Null when none is set.", examples=[EXAMPLE_URL])
    last_attempt_at: datetime | None = None
    last_error: str | None = Field(None, description="Null if the last attempt succeeded.", examples=[None])
    last_error_info: MessageInfo | None = Field(None, validation_alias=AliasPath("last_error"))


class NewWebhook(WebhookOut):
    secret: str = Field(description="Checks the signatures. Shown only this once.")


@router.get("/webhook")
def read_webhook(_caller: Admin, db: Db) -> WebhookOut:
    return WebhookOut.model_validate(webhooks.get_webhook(db) or {})


@router.put("/webhook")
def set_webhook(_caller: Admin, body: WebhookIn, db: Db) -> NewWebhook:
    """Makes a new secret too. Messages that are still waiting go to the new address."""
    return NewWebhook.model_validate(webhooks.set_webhook_url(db, body.url))


@router.delete("/webhook", status_code=204)
def remove_webhook(_caller: Admin, db: Db) -> None:
    webhooks.delete_webhook(db)

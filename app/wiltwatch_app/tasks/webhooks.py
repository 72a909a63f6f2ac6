"""Configuring the webhook, and enqueueing its messages."""

import base64
import json
import secrets
import uuid
from typing import Any

import httpx2
from sqlalchemy import delete
from sqlalchemy.orm import Session

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.jobs import Job
from wiltwatch_app.db.webhooks import Webhook
from wiltwatch_app.tasks.queue import Priority, enqueue_task

WEBHOOK_TASK_KIND = "webhook"
SINGLETON_ID = 1


def get_webhook(db: Session) -> Webhook | None:
    return db.get(Webhook, SINGLETON_ID)


def set_webhook_url(db: Session, url: str) -> Webhook:
    """Set `url` and rotate the secret, so that a previous receiver cannot forge signatures."""
    secret = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
    return db.merge(
        Webhook(
            id=SINGLETON_ID,
            url=_validate_url(url.strip()),
            secret=secret,
            last_attempt_at=None,
            last_error=None,
        )
    )


def delete_webhook(db: Session) -> None:
    db.execute(delete(Webhook))


def enqueue_job_event(db: Session, job: Job, image_count: int, failed_images: int) -> None:
    """Enqueue the message in the transaction that finalizes `job`, so that both commit or neither does."""
    event = {
        "type": f"job.{job.status}",
        "timestamp": get_utc_now().isoformat(),
        "data": {
            "id": job.id,
            "survey_id": job.survey_id,
            "survey": job.survey.name,
            "submitted_by": job.account.name,
            "status": job.status,
            "image_count": image_count,
            "failed_images": failed_images,
        },
    }
    message: dict[str, Any] = {"id": f"msg_{uuid.uuid4().hex}", "body": json.dumps(event), "failures": 0}
    enqueue_task(db, WEBHOOK_TASK_KIND, survey_id=job.survey_id, payload=message, priority=Priority.URGENT)


def _validate_url(url: str) -> str:
    invalid_url_error = InvalidInputError(
        "webhook_url_invalid", t"The webhook's address must look like https://host/path, with no spaces."
    )
    try:
        parsed_url = httpx2.URL(url)
        host = parsed_url.host
    except httpx2.InvalidURL, UnicodeError:
        raise invalid_url_error from None
    if (
        parsed_url.scheme not in ("http", "https")
        or not host
        or " " in url
        or not 0 < (parsed_url.port or 1) < 2**16
    ):
        raise invalid_url_error
    return url

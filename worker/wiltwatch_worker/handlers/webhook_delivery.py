"""The task that delivers one message, signed according to Standard Webhooks, and retries with backoff."""

import json
import logging

import httpx2
import standardwebhooks
from sqlalchemy import update
from sqlalchemy.orm import Session

from wiltwatch_app.context import AppContext
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.db.webhooks import Webhook
from wiltwatch_app.tasks import webhooks
from wiltwatch_app.tasks.queue import Handler, Priority, SaveCallback, enqueue_task
from wiltwatch_models.core.messages import Message

log = logging.getLogger(__name__)

TIMEOUT_S = 5
# Long enough for a receiver that is down over a weekend. The queue's own retries are exhausted in seconds.
RETRY_DELAYS_S = (5, 60, 300, 1800, 2 * 3600, 6 * 3600, 12 * 3600, 24 * 3600, 24 * 3600)


def deliver_webhook(context: AppContext, task: Task) -> SaveCallback | None:
    with context.database.open_read_session() as db:
        endpoint = webhooks.get_webhook(db)
    if endpoint is None:
        return None
    failure_count = task.payload["failures"]
    error = _post_message(endpoint, task.payload["id"], task.payload["body"])
    if error:
        job_id = json.loads(task.payload["body"])["data"]["id"]
        retry_note = (
            Message("webhook_will_retry", t"It will be sent again.")
            if failure_count < len(RETRY_DELAYS_S)
            else Message("webhook_last_attempt", t"That was the last attempt.")
        )
        error = Message("webhook_failed", t"Job {job_id}: {error} {retry_note}")
        log.warning("The webhook failed. %s", error, extra={"job_id": job_id})

    def save_attempt(db: Session) -> None:
        endpoint_update = update(Webhook).where(Webhook.secret == endpoint.secret)
        db.execute(endpoint_update.values(last_attempt_at=get_utc_now(), last_error=error))
        if error and failure_count < len(RETRY_DELAYS_S):
            # Background priority, so that an unreachable receiver does not delay image processing.
            enqueue_task(
                db,
                webhooks.WEBHOOK_TASK_KIND,
                survey_id=task.survey_id,
                payload=task.payload | {"failures": failure_count + 1},
                priority=Priority.BACKGROUND,
                delay_s=RETRY_DELAYS_S[failure_count],
            )

    return save_attempt


def _post_message(endpoint: Webhook, message_id: str, body: str) -> Message | None:
    """POST `body`, and return an error message or None.

    The message omits the URL and the response body, because either may be secret.
    """
    sent_at = get_utc_now()
    headers = {
        "Content-Type": "application/json",
        "User-Agent": "Wiltwatch",
        "Webhook-Id": message_id,
        "Webhook-Timestamp": str(int(sent_at.timestamp())),
        "Webhook-Signature": standardwebhooks.Webhook(endpoint.secret).sign(message_id, sent_at, body),
    }
    try:
        # Streamed, so that the response body is never read.
        with httpx2.stream(
            "POST", endpoint.url, content=body, headers=headers, timeout=TIMEOUT_S, follow_redirects=False
        ) as response:
            if response.is_redirect:
                return Message(
                    "webhook_redirected",
                    t"The receiver answered {response.status_code}, and redirects are not followed.",
                )
            return (
                None
                if response.is_success
                else Message("webhook_refused", t"The receiver answered {response.status_code}.")
            )
    except httpx2.TimeoutException:
        return Message("webhook_timeout", t"The receiver did not answer within {TIMEOUT_S} seconds.")
    except httpx2.ConnectError as error:
        return Message("webhook_unreachable", t"The receiver could not be reached ({error}).")
    except (httpx2.HTTPError, UnicodeError) as error:
        error_type = type(error).__name__
        return Message("webhook_exchange_failed", t"The exchange with the receiver failed ({error_type}).")


HANDLER = Handler(deliver_webhook)

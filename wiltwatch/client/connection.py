"""HTTP requests with retries on connection failures and transient server errors."""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import httpx2

from wiltwatch.client.progress import Progress
from wiltwatch_app.core.errors import InvalidInputError, UnavailableError, WiltwatchError
from wiltwatch_models.core.messages import Message

INITIAL_DELAY_S, MAX_DELAY_S = 0.25, 30
# The server responds to a file's last chunk only after hashing the whole file.
TIMEOUT = httpx2.Timeout(connect=20, read=120, write=60, pool=None)
RETRYABLE_STATUS_CODES = (408, 429, 502, 503, 504, 507)


class RefusedError(WiltwatchError):
    """An unsuccessful HTTP response, with the server's error message and the `status` code."""

    def __init__(self, response: httpx2.Response) -> None:
        self.status = response.status_code
        message = f"The server answered {response.status_code} {response.reason_phrase}."
        if response.is_redirect:
            message += f" Its address may be {response.headers.get('location')}"
        elif self.status == HTTPStatus.NOT_FOUND:
            message += " Give its address without the path of a page, as in https://host."
        with suppress(ValueError, KeyError, TypeError):
            problem = response.json()
            if (detail := problem["detail"]) != response.reason_phrase:
                message = Message.from_data(
                    {"code": problem.get("code"), "fields": problem.get("fields", {}), "text": str(detail)}
                )
        super().__init__(message)


class Connection:
    def __init__(self, url: str, key: str, progress: Progress, retry_timeout_s: float) -> None:
        self.progress = progress
        self.retry_timeout_s = retry_timeout_s
        if not (key := key.strip()).isascii() or not key.isprintable() or not key:
            raise InvalidInputError("The key must be as 'wiltwatch keys create' printed it.")
        invalid_url_error = InvalidInputError(
            "The server's address must look like https://host or http://host:8000."
        )
        try:
            self.http = httpx2.Client(
                base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=TIMEOUT
            )
        except httpx2.InvalidURL:
            raise invalid_url_error from None
        except OSError as error:
            raise InvalidInputError(f"The certificate in SSL_CERT_FILE cannot be read: {error}") from None
        if self.http.base_url.scheme not in ("http", "https") or not self.http.base_url.host:
            raise invalid_url_error
        self._last_progress_at = time.monotonic()

    def send_request(self, method: str, path: str, **options: Any) -> httpx2.Response:
        response = self.http.request(method, path, **options)
        if not response.is_success:
            raise RefusedError(response)
        return response

    def request_json(self, method: str, path: str, **options: Any) -> Any:
        """Send an idempotent request with retries, and return the decoded JSON body."""
        response = self.call_with_retry(lambda: self.send_request(method, path, **options))
        try:
            return response.json()
        except ValueError:
            raise UnavailableError(f"What answers at {self.http.base_url.host} is not Wiltwatch.") from None

    def reset_backoff(self) -> None:
        """Restart `retry_timeout_s`, and reset the retry delay to `INITIAL_DELAY_S` (0.25 s)."""
        self._last_progress_at = time.monotonic()

    def call_with_retry[Result](self, operation: Callable[[], Result]) -> Result:
        """Call `operation`, retrying transport errors and `RETRYABLE_STATUS_CODES` with backoff.

        Raises `UnavailableError` after `retry_timeout_s` seconds without progress.
        """
        self.reset_backoff()
        reported_cause = None
        while True:
            try:
                result = operation()
            except httpx2.TransportError as error:
                cause = f"The link to {self.http.base_url.host} failed ({error or type(error).__name__})."
            except RefusedError as error:
                if error.status not in RETRYABLE_STATUS_CODES:
                    raise
                cause = str(error)
            else:
                if reported_cause:
                    self.progress.say("The server is answering again.")
                return result
            elapsed_s = time.monotonic() - self._last_progress_at
            if elapsed_s >= self.retry_timeout_s:
                raise UnavailableError(cause)
            if cause != reported_cause:
                self.progress.say(f"{cause} Trying again until it works.")
            reported_cause = cause
            # A delay equal to `elapsed_s` gives exponential backoff. Jitter desynchronizes the stations.
            time.sleep(min(max(elapsed_s, INITIAL_DELAY_S), MAX_DELAY_S) * random.uniform(0.5, 1))

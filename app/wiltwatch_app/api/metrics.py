"""The Prometheus scrape endpoint."""

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse

from wiltwatch_app.api.dependencies import Reviewer

router = APIRouter(tags=["service"])


@router.get("/metrics", response_class=PlainTextResponse)
def read_metrics(_caller: Reviewer, request: Request) -> PlainTextResponse:
    """In Prometheus's text format."""
    return PlainTextResponse(
        request.app.state.metrics.render_exposition(), media_type="text/plain; version=0.0.4"
    )

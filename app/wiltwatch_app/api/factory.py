"""The FastAPI application factory."""

import asyncio

import anyio
from fastapi import Depends, FastAPI

from wiltwatch_app.api import error_handlers, openapi
from wiltwatch_app.api.authentication import AuthenticationMiddleware
from wiltwatch_app.api.json_body import reject_unknown_fields
from wiltwatch_app.api.request_log import RequestLogMiddleware
from wiltwatch_app.api.routers import ROUTERS
from wiltwatch_app.api.uploads import MethodOverrideMiddleware
from wiltwatch_app.context import AppContext
from wiltwatch_app.metrics import Metrics

# Their sum is below both the thread pool's 40 threads and the PostgreSQL connection pool size.
MAX_CONCURRENT_READERS = 12
MAX_POSTGRES_WRITERS = 8
MAX_UPLOAD_THREADS = 8


def create_api(context: AppContext) -> FastAPI:
    app = FastAPI(
        title="Wiltwatch",
        version="1",
        description=openapi.API_DESCRIPTION,
        dependencies=[Depends(reject_unknown_fields)],
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.context = context
    app.state.readers = asyncio.Semaphore(MAX_CONCURRENT_READERS)
    app.state.writers = asyncio.Semaphore(1 if context.database.is_sqlite else MAX_POSTGRES_WRITERS)
    app.state.upload_threads = anyio.CapacityLimiter(MAX_UPLOAD_THREADS)
    app.add_middleware(AuthenticationMiddleware, context=context)
    app.state.metrics = Metrics(context)
    app.add_middleware(RequestLogMiddleware, metrics=app.state.metrics)
    app.add_middleware(MethodOverrideMiddleware)
    error_handlers.register_exception_handlers(app)
    openapi.register_api_docs(app)
    for router in ROUTERS:
        app.include_router(router)
    return app

"""Application factory that combines the API and the web pages."""

from fastapi import FastAPI

from wiltwatch_app.api.factory import create_api
from wiltwatch_app.context import AppContext
from wiltwatch_web import pages


def create_app(context: AppContext) -> FastAPI:
    app = create_api(context)
    pages.install_pages(app)
    return app

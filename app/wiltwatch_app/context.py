"""The application context shared by routes, tasks and commands: settings, database and storage."""

from wiltwatch_app.core.settings import Settings
from wiltwatch_app.db.database import Database
from wiltwatch_app.storage import Storage


class AppContext:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.storage = Storage(settings)
        self.database = Database(settings)

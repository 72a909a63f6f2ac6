"""Runs migrations on the connection that `wiltwatch_app.db.schema` hands over."""

from typing import Any, Literal

from alembic import context

from wiltwatch_app.db.base import Base, UtcDateTime


def render_item(kind: str, item: Any, _autogen_context: object) -> str | Literal[False]:
    """Render `UtcDateTime` as a plain SQLAlchemy type, so that migrations do not import application types."""
    if kind == "type" and isinstance(item, UtcDateTime):
        return "sa.DateTime(timezone=True)"
    return False


context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    render_item=render_item,
)
with context.begin_transaction():
    context.run_migrations()

"""Alembic migrations: the only way that a schema is created or changed."""

"""Tables, one module for each subject. Importing the package registers them all."""

from wiltwatch_app.db import (
    accounts,
    audits,
    corrections,
    elevation,
    fieldwork,
    images,
    jobs,
    models,
    ranking,
    reports,
    tasks,
    trees,
    verdicts,
    webhooks,
    work_orders,
)

__all__ = [
    "accounts",
    "audits",
    "corrections",
    "elevation",
    "fieldwork",
    "images",
    "jobs",
    "models",
    "ranking",
    "reports",
    "tasks",
    "trees",
    "verdicts",
    "webhooks",
    "work_orders",
]

"""The service layer: ORM tables, domain logic by subject, and the HTTP API. Never imports torch."""

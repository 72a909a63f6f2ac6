"""Webhook notifications for job completion."""

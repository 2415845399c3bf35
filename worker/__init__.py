"""Environments, rounds and the Celery task."""

"""Composing messages, queuing them in the outbox, and sending them by mail or to webhooks."""

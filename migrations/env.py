"""Alembic's entry point. `Database.migrate` hands it a connection that is in a transaction."""

from alembic import context

from torchtrend.store.tables import Base

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    render_as_batch=True,  # SQLite alters a table by copying it
)
with context.begin_transaction():
    context.run_migrations()

"""Alembic runs this file, inside the transaction that `migrate` has begun."""

from alembic import context

from opsweep.storage.schema import VERSION_TABLE, metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=VERSION_TABLE,
    render_as_batch=True,
)
context.run_migrations()

"""Alembic runs this file, inside the transaction that `upgrade` is called in."""

from alembic import context

context.configure(**context.config.attributes, render_as_batch=True)
context.run_migrations()

"""Bring a database to today's format. Each file in `versions/` is frozen once it has been released."""

from alembic import command
from alembic.config import Config
from filelock import FileLock

from ...paths import cache_folder
from ..database import MIGRATIONS, Database


def migrate(database: Database) -> None:
    if database.path:
        # With a write-ahead log, readers never block the writer. SQLite does not wait for the lock
        # that this switch needs, so two first sweeps take turns here.
        with FileLock(cache_folder() / "create.lock"), database.engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
    # To alter a table SQLite copies and drops it, and with foreign keys on that would delete its children.
    with database.write(foreign_keys=False) as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, "head")
        if database.path and connection.exec_driver_sql("PRAGMA foreign_key_check").first():
            raise RuntimeError("the migration would break a foreign key, and has been undone")

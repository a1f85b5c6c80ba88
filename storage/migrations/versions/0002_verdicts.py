"""The size of each result's error, and the waivers under which it was checked."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

VIEWS = {
    "results": """
        SELECT r.run_id AS run, run.started, run.ordered_at, run.batch, run.revision, run.branch,
               run.main_line, r.series_id AS series, p.driver, p.text AS problem, l.text AS labels, s.impl,
               s.threads, s.cache, s.statistic, m.name AS machine, h.name AS host, r.status, r.reason,
               r.time_ms, r.low_ms, r.high_ms, r.fastest_ms, r.mean_ms, r.noisy, r.setup_ms, r.bytes,
               r.operations, r.kernel, r.detail, r.error, r.waivers
        FROM result r
        JOIN run ON run.id = r.run_id
        JOIN series s ON s.id = r.series_id
        JOIN problem p ON p.id = s.problem_id
        JOIN machine m ON m.id = s.machine_id
        LEFT JOIN host h ON h.id = r.host_id
        LEFT JOIN label l ON l.id = r.label_id""",
}


def upgrade() -> None:
    # Neither database rewrites a table to add a column without a default.
    op.add_column("result", sa.Column("error", sa.Double()))
    op.add_column("result", sa.Column("waivers", sa.Text()))
    for name, query in VIEWS.items():
        if op.get_bind().dialect.name == "sqlite":
            op.execute(f"DROP VIEW {name}")
            op.execute(f"CREATE VIEW {name} AS {query}")
        else:  # this keeps the view's grants, and users' own views on it
            op.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")

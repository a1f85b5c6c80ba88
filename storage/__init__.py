"""The database: schema, writes, queries, import and export."""

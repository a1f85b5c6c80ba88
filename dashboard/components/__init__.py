"""The charts, tables and widgets that pages share."""

"""Many nets on one table, ranked on validation rows."""

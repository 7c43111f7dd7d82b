"""Grid search: many nets on one table, ranked on validation rows."""

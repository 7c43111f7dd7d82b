"""The training engine. It knows nothing of files, tables, reports or flags."""

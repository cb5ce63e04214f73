"""Delta tables: the log says which files and rows are current, and what their columns are."""

"""Files that only a run, or its resumption, needs."""

"""Making a corpus smaller: finding its near-duplicates, and choosing a sample that covers it."""

"""Which columns are features, and which are copied to the labels."""

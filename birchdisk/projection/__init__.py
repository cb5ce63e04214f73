"""Reading a sparse or very wide input as its principal components."""

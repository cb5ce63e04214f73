"""Writing the labels file, and reading it back."""

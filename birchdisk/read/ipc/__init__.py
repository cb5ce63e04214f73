"""Arrow IPC streams and files, of which Feather and Hugging Face's `.arrow` files are two."""

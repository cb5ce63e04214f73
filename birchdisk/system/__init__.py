"""The process and its host: threads, child processes, memory, streams and progress."""

"""Turning the pieces that a part decodes into blocks of rows, within a memory budget."""

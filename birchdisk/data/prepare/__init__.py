"""From the input's columns to the space that is clustered: roles, gaps, scales and metrics."""

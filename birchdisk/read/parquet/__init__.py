"""Parquet files, decoded by Arrow in pieces whose size is known beforehand.

Arrow reads a number of rows and cannot be given a limit in bytes. So `pages` bounds what its
decoders hold, and `row_sizes` bounds what a run of rows becomes.
"""

from birchdisk.read.parquet.part import ParquetPart

__all__ = ["ParquetPart"]

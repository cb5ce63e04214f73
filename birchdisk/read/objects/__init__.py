"""Python objects as input: arrays, data frames, Arrow streams, and iterators of any of them.

`held` makes a part of an object that can be read where it is. `conversion` turns any other into
small batches, and `spool` writes those to files, which are then read like any input.
"""

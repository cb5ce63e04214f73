"""What a scan can gather from the rows: a module for each collector.

`collector` has the interface, and `scan` feeds a list of them.
"""

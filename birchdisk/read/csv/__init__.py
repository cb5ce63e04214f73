"""CSV and TSV files, which a child process converts to Arrow files before they are read.

`text` decodes a file, `dialect` and `header` find how it is written, `cells` parses it, and
`column` reads numbers. `conversion` writes the copies, and `launch` starts it and opens them.
"""

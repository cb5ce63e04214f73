"""Getting a result into OUT, whole or not at all.

A `Workspace` joins a `WorkFolder`, where the run writes, and a `Publisher`, local or remote, which
puts the files in OUT. `filesystem.result_files` says what they are called.
"""

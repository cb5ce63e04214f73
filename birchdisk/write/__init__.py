"""Getting a result into OUT, whole or not at all.

A `Workspace` joins a `WorkFolder`, where the run writes, and a `Publisher`, local or remote, which
puts the files in OUT. `names` says what they are called.
"""

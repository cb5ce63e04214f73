"""The modes of `insert.insert`. They are apart from it so that naming one loads no kernel."""

# What to do with a feature that fits no entry.
ADD_OR_STOP = 0  # add an entry; stop if the tree is full
ADD_OR_PASS = 1  # add an entry; skip the feature if the tree is full
PASS = 2  # skip it
RELINK = 3  # it is an entry already, so only link it into a leaf

"""Numbers that kernels share with their callers. Importing them loads no kernel and no Numba."""

KEY_LANES = 32  # children of a node whose routing keys one vector comparison covers
SQUARE_SIDE = 8  # of the square of values that `squares` transposes at once

# The modes of `insert.insert`: what to do with a feature that fits no entry.
ADD_OR_STOP = 0  # add an entry; stop if the tree is full
ADD_OR_PASS = 1  # add an entry; skip the feature if the tree is full
PASS = 2  # skip it
RELINK = 3  # it is an entry already, so only link it into a leaf

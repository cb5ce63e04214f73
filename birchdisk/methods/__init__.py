"""The global step, from a summary to clusters: a module for each `--method`.

`method` has the interface, and `round` what the methods with a center for each cluster share.
"""

import importlib

from birchdisk.methods.method import Method
from birchdisk.options.declaration import ClusteringOptions


def method_for(options: ClusteringOptions, width: int) -> Method:
    """The method that the options name, for prepared rows of this width."""
    return importlib.import_module(f"{__name__}.{options.method}").METHOD(options, width)

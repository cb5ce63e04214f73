"""The table of methods. Each name is a module in methods/, which defines `METHOD`.

It is apart from them so that `--help` loads no library.
"""

# For each method, the options that it takes and some others do not.
METHODS = {
    "kmeans": ("leaves", "refine"),
    "ward": ("leaves", "refine", "max_diameter"),
    "average": ("leaves", "refine", "max_diameter"),
    "density": ("min_cluster_size",),
}


def methods_with(option: str) -> list[str]:
    """The first is the one that giving the option implies."""
    return [name for name, options in METHODS.items() if option in options]

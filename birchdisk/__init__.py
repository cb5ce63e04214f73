"""Out-of-core BIRCH clustering: from files or data frames to labels, within a memory budget.

It reads Parquet, Arrow, CSV, HDF5 and .npy files, Delta tables (with the `delta` extra), and
arrays, data frames and streams of batches.
"""

import importlib
from typing import TYPE_CHECKING, Any

from birchdisk.errors import BirchdiskError, BudgetError, DriftError, InputError

__version__ = "0.2.0.dev0"

# Without the estimators, so that `import *` and `help` work where scikit-learn is not installed.
__all__ = [
    "BirchdiskError",
    "BudgetError",
    "DriftError",
    "InputError",
    "Model",
    "Result",
    "Sweep",
    "cluster",
    "dedup",
    "generate",
    "inspect",
    "load",
    "predict",
    "recluster",
    "report",
    "rollback",
    "sample",
    "sweep",
    "update",
]

# Imported on first use, so that `import birchdisk` and `--help` load no library.
_HOMES = {
    "Birch": "estimator",
    "KMeans": "estimator",
    "MiniBatchKMeans": "estimator",
    "Model": "model.model",
    "load": "model.model",
}

if TYPE_CHECKING:
    from birchdisk.commands.cluster import cluster
    from birchdisk.commands.dedup import dedup
    from birchdisk.commands.generate import generate
    from birchdisk.commands.inspect import inspect
    from birchdisk.commands.predict import predict
    from birchdisk.commands.recluster import recluster
    from birchdisk.commands.report import report
    from birchdisk.commands.result import Result
    from birchdisk.commands.rollback import rollback
    from birchdisk.commands.sample import sample
    from birchdisk.commands.sweep import Sweep, sweep
    from birchdisk.commands.update import update
    from birchdisk.estimator import Birch as Birch
    from birchdisk.estimator import KMeans as KMeans
    from birchdisk.estimator import MiniBatchKMeans as MiniBatchKMeans
    from birchdisk.model.model import Model, load
else:

    def __getattr__(name: str) -> Any:
        if name not in (*__all__, *_HOMES):
            raise AttributeError(f"module 'birchdisk' has no attribute {name!r}")
        home = _HOMES.get(name, f"commands.{name.lower()}")
        return getattr(importlib.import_module(f"birchdisk.{home}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)

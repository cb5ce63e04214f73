"""`Birch` and `KMeans`, scikit-learn shells over the engine. Only they import scikit-learn."""

from birchdisk.errors import require

require("sklearn", "sklearn")

from birchdisk.estimator.birch import Birch  # noqa: E402
from birchdisk.estimator.kmeans import KMeans  # noqa: E402

MiniBatchKMeans = KMeans  # which takes the parameters of both

__all__ = ["Birch", "KMeans", "MiniBatchKMeans"]

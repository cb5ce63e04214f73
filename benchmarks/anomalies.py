"""How well `score` ranks known anomalies, with no options, against Isolation Forest.

Each table has its features and a column `truth`, which is 1 for an anomaly.
"""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

import birchdisk
from benchmarks.support.options import new_parser

FOREST_SEEDS = 3
HEADINGS = ("score", "distance", "forest", "flagged usual", "flagged anomalies")


def measure(path: Path) -> list[float]:
    frame = pq.read_table(path).to_pandas()
    truth = frame.pop("truth").to_numpy().astype(bool)
    labels = birchdisk.cluster(frame).labels.to_pandas()
    forests = (IsolationForest(random_state=seed).fit(frame) for seed in range(FOREST_SEEDS))
    return [
        roc_auc_score(truth, labels["score"]),
        roc_auc_score(truth, labels["distance"]),
        np.mean([roc_auc_score(truth, -forest.score_samples(frame)) for forest in forests]),
        labels["outlier"][~truth].mean(),
        labels["outlier"][truth].mean(),
    ]


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("tables", nargs="+", type=Path, help="Parquet files")
    tables, found = parser.parse_args().tables, []
    print(f"{'ROC AUC':<14}", *(f"{heading:>18}" for heading in HEADINGS))
    for path in tables:
        found.append(measure(path))
        print(f"{path.stem:<14}", *(f"{figure:18.3f}" for figure in found[-1]), flush=True)
    print(f"{'mean':<14}", *(f"{figure:18.3f}" for figure in np.mean(found, axis=0)))


if __name__ == "__main__":
    main()

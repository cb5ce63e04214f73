"""Whether ids hold while new topics arrive over a week.

A table has an `embedding` and its topic, `truth`. The first day has half of the rows of most
topics, and the rest of those come evenly over seven nights. Each other topic begins on one of the
first five nights, and goes on until the last.

A new topic has *its own* id if, in the end, most of its rows have new ids, and it is the commonest
topic of the one that most of them have.
"""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import birchdisk
from benchmarks.support.options import new_parser

N_NIGHTS, LAST_START = 7, 5


def days_of(topics: np.ndarray, new_share: float, random: np.random.Generator) -> np.ndarray:
    n_topics = topics.max() + 1
    starts = random.integers(1, LAST_START + 1, n_topics)
    starts[random.permutation(n_topics)[round(new_share * n_topics) :]] = 0
    days = random.integers(np.maximum(starts[topics], 1), N_NIGHTS + 1)
    return np.where((starts[topics] == 0) & (random.random(len(topics)) < 0.5), 0, days)


def week(path: Path, method: str, new_share: float, seed: int, folder: Path) -> dict[str, float]:
    table = pq.read_table(path, columns=["embedding", "truth"])
    table = table.filter(table["truth"].to_numpy().astype(str) != "oos")  # which is no topic
    topics = np.unique(table["truth"].to_numpy(), return_inverse=True)[1]
    days = days_of(topics, new_share, np.random.default_rng(seed))
    old_topics, inputs, out, n_held = np.unique(topics[days == 0]), folder / "in", folder / "out", 0
    for day in range(N_NIGHTS + 1):
        (inputs / f"day={day}").mkdir(parents=True)
        pq.write_table(
            table.select(["embedding"]).filter(days == day), inputs / f"day={day}/a.parquet"
        )
        if not day:
            k = "auto" if method == "graph" else len(old_topics)
            first = birchdisk.cluster(inputs, out, method=method, n_clusters=k).model
            continue
        try:
            birchdisk.update(out, inputs, out, overwrite=True)
        except birchdisk.DriftError:
            n_held += 1
            birchdisk.update(out, inputs, out, overwrite=True, max_drift=1)
    last = birchdisk.load(out)
    before, after = (model.predict(table.select(["embedding"])) for model in (first, last))
    is_new_id, new_topics = ~np.isin(after, first.ids), np.setdiff1d(topics, old_topics)
    n_moved = n_own = 0
    for topic in new_topics:
        if is_new_id[topics == topic].mean() > 0.5:
            commonest = np.bincount(after[(topics == topic) & is_new_id]).argmax()
            n_moved += 1
            n_own += np.bincount(topics[after == commonest]).argmax() == topic
    return {
        "first clusters": first.n_clusters,
        "last clusters": last.n_clusters,
        "first day's rows that keep their id": round(float((before == after)[days == 0].mean()), 3),
        "new topics": len(new_topics),
        "with new ids": n_moved,
        "with their own": int(n_own),
        "ids retired": len(np.setdiff1d(first.ids, last.ids)),
        "nights held": n_held,
    }


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("tables", nargs="+", type=Path, help="Parquet files")
    parser.add_argument("--method", default="kmeans", help="kmeans gets the first day's true k")
    parser.add_argument("--new-share", type=float, default=0.2, help="of the topics")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    given = parser.parse_args()
    for path in given.tables:
        weeks = []
        for seed in given.seeds:
            with tempfile.TemporaryDirectory() as folder:
                weeks.append(week(path, given.method, given.new_share, seed, Path(folder)))
            print(path.stem, seed, weeks[-1], flush=True)
        means = {name: np.mean([one[name] for one in weeks]).round(3).item() for name in weeks[0]}
        print(path.stem, "mean", means, flush=True)


if __name__ == "__main__":
    main()

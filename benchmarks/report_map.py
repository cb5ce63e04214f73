"""How well the report's map of vectors keeps each cluster's neighbors, beside two peers."""

import time
from pathlib import Path

from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from benchmarks.support.options import new_parser
from benchmarks.support.tables import print_table
from birchdisk import load
from birchdisk.commands.report.layout import as_circles, nearest_others, tsne

N_NEIGHBORS = 10


def measured(out: Path) -> list[str]:
    clusters = load(out).clusters
    centers, cells = clusters.centers, [out.name, f"{len(clusters):,}"]
    true = nearest_others(centers, N_NEIGHBORS)[0]
    for lay_out in (
        lambda: as_circles(tsne(centers)[0], clusters.sizes)[0],
        lambda: TSNE(perplexity=10, random_state=0).fit_transform(centers),
        lambda: PCA(2, random_state=0).fit_transform(centers),
    ):
        start = time.process_time()
        places = lay_out()
        seconds = time.process_time() - start
        seen = nearest_others(places, N_NEIGHBORS)[0]
        kept = (true[:, :, None] == seen[:, None]).any(axis=2).mean()
        cells.append(f"{kept:.0%}, {seconds:.1f} s")
    return cells


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("outs", nargs="+", type=Path, metavar="OUT", help="results of vectors")
    print_table(
        f"The share of the {N_NEIGHBORS} nearest centers that stay so, and CPU time",
        ["", "k", "the map", "scikit-learn's t-SNE", "PCA"],
        [measured(out) for out in parser.parse_args().outs],
    )


if __name__ == "__main__":
    main()

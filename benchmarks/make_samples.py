"""Write the files in data_samples/."""

from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.datasets import load_digits

from benchmarks.support.measuring import ROOT
from birchdisk.commands.generate import synthetic
from birchdisk.write.samples import write_sample

GRID_ROWS, GRID_NOISE_ROWS = 100_000, 3_000
GRID_NOISE_BOX = (np.full(2, -60.0), np.full(2, 100.0))

EVENT_ROWS = {"2026-01-01": 4000, "2026-01-02": 3600, "2026-01-03": 4400}
EVENT_DECIMALS = {
    "duration_seconds": 1,
    "pages_viewed": 0,
    "scroll_depth": 3,
    "basket_value": 2,
    "days_since_last_visit": 0,
}
# A segment's share of the visits, then its median of each feature.
EVENT_SEGMENTS = {
    "bouncers": (0.28, 20, 2, 0.12, 3, 30),
    "browsers": (0.22, 420, 26, 0.45, 15, 8),
    "readers": (0.16, 900, 5, 0.80, 5, 4),
    "quick buyers": (0.15, 150, 7, 0.25, 110, 3),
    "big spenders": (0.09, 700, 20, 0.65, 260, 14),
    "returners": (0.10, 260, 10, 0.55, 50, 90),
}
EVENT_RELATIVE_DEVIATION = 0.1


def write_noisy_grid(path: Path) -> None:
    n_rows = GRID_ROWS + GRID_NOISE_ROWS
    noise = GRID_NOISE_ROWS / n_rows
    blocks = synthetic.stream(synthetic.grid(100), n_rows, noise=noise, noise_box=GRID_NOISE_BOX)
    write_sample(path, blocks, n_rows, overwrite=True)


def write_digits(path: Path) -> None:
    with h5py.File(path, "w") as file:
        pixels = load_digits().data.astype(np.uint8)
        dataset = file.create_dataset("pixels", data=pixels, compression="gzip")
        dataset.attrs["credit"] = (
            "E. Alpaydin and C. Kaynak, Optical Recognition of Handwritten Digits (1998), "
            "UCI Machine Learning Repository, doi:10.24432/C50P49, CC BY 4.0"
        )


def write_events(folder: Path) -> None:
    rng = np.random.default_rng(0)
    segments = np.array(list(EVENT_SEGMENTS.values()))
    first_id = 1
    for day, n_rows in EVENT_ROWS.items():
        medians = rng.choice(segments[:, 1:], n_rows, p=segments[:, 0])
        rows = medians * rng.lognormal(0, EVENT_RELATIVE_DEVIATION, medians.shape)
        columns = {"event_id": np.arange(first_id, first_id + n_rows)}
        for (name, decimals), values in zip(EVENT_DECIMALS.items(), rows.T, strict=True):
            columns[name] = values.round(decimals).astype(np.float64 if decimals else np.int32)
        columns["scroll_depth"] = columns["scroll_depth"].clip(max=1)
        path = folder / f"day={day}" / "part-0.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), path)
        first_id += n_rows


def main() -> None:
    folder = ROOT / "data_samples"
    write_noisy_grid(folder / "noisy_grid.parquet")
    write_digits(folder / "digits.h5")
    write_events(folder / "events")


if __name__ == "__main__":
    main()

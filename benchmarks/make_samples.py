"""Write the files in data_samples/."""

from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.preprocessing import normalize

from benchmarks.support.measuring import ROOT
from birchdisk.commands.generate import synthetic
from birchdisk.write.generated import write_generated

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

# A hot spot's share of the stops, then the latitude and longitude of each of its two ends.
HOT_SPOTS = [
    (0.25, 52.370, 4.890, 52.372, 4.893),
    (0.20, 52.340, 4.870, 52.345, 4.940),
    (0.15, 52.390, 4.840, 52.360, 4.835),
    (0.10, 52.395, 4.935, 52.395, 4.935),
]
N_STOPS, STOP_DEVIATION, TOWN = 6000, (0.0012, 0.002), ((52.32, 4.80), (52.42, 4.98))

# Each topic's subjects, and what goes wrong with them.
TICKET_TOPICS = [
    ("card|debit card|credit card", "was declined at the till|is blocked|expired too early"),
    ("parcel|delivery|package", "never arrived|went to another address|is stuck at the depot"),
    ("password|login|passcode", "is rejected|cannot be reset|locked me out"),
    ("invoice|bill|receipt", "shows the wrong amount|was charged twice|lacks the tax number"),
    ("battery|charger|power bank", "drains overnight|gets very hot|stopped charging"),
    ("subscription|membership|plan", "renewed without notice|cannot be cancelled|rose in price"),
]
TICKET_OPENINGS = "Hello,|Hi,|Good morning,|Sorry, but|Once again|Since Monday|Today|This week"
TICKET_CLOSINGS = "Please help.|What can I do?|Call me back.|Thanks.|It is urgent.|Any idea why?"
N_TICKETS, TICKET_WIDTH = 1500, 64
N_DOCUMENTS, N_TERMS, N_TERM_TOPICS = 1000, 2000, 5


def write_noisy_grid(path: Path) -> None:
    n_rows = GRID_ROWS + GRID_NOISE_ROWS
    noise = GRID_NOISE_ROWS / n_rows
    blocks = synthetic.stream(synthetic.grid(100), n_rows, noise=noise, noise_box=GRID_NOISE_BOX)
    write_generated(path, blocks, n_rows, overwrite=True)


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


def write_places(path: Path) -> None:
    rng, stops = np.random.default_rng(0), []
    for share, *ends in HOT_SPOTS:
        along, (start, end) = rng.random((int(share * N_STOPS), 1)), np.reshape(ends, (2, 2))
        stops.append(rng.normal(start + along * (end - start), STOP_DEVIATION))
    stops.append(rng.uniform(*TOWN, (N_STOPS - sum(map(len, stops)), 2)))
    latitudes, longitudes = rng.permutation(np.vstack(stops)).round(5).T
    pq.write_table(pa.table({"latitude": latitudes, "longitude": longitudes}), path)


def write_tickets(path: Path) -> None:
    """In place of a language model's vector, a ticket has its topic's direction and some noise."""
    rng, n_resent = np.random.default_rng(0), N_TICKETS // 10

    def one_of(choices: str) -> str:
        return rng.choice(choices.split("|"))

    topics = rng.integers(len(TICKET_TOPICS), size=N_TICKETS - n_resent)
    complaints = [" ".join(map(one_of, TICKET_TOPICS[topic])) for topic in topics]
    vectors = rng.normal(size=(len(TICKET_TOPICS), TICKET_WIDTH))[topics]
    vectors += rng.normal(size=vectors.shape)
    order = rng.permutation(np.r_[: len(topics), rng.integers(len(topics) // 10, size=n_resent)])
    noise = rng.uniform(0.05, 0.3, (N_TICKETS, 1)) * rng.normal(size=(N_TICKETS, TICKET_WIDTH))
    values = normalize(vectors[order] + noise).astype(np.float16).ravel()
    texts = [
        f"{one_of(TICKET_OPENINGS)} my {complaints[at]}. {one_of(TICKET_CLOSINGS)}" for at in order
    ]
    columns = {"ticket_id": np.arange(N_TICKETS), "text": texts}
    embeddings = pa.FixedSizeListArray.from_arrays(values, TICKET_WIDTH)
    pq.write_table(pa.table(columns | {"embedding": embeddings}), path, compression="zstd")


def write_terms(path: Path) -> None:
    """Words follow Zipf's law, and each topic makes a twentieth of them thirty times as likely."""
    rng = np.random.default_rng(0)
    odds = np.where(rng.random((N_TERM_TOPICS, N_TERMS)) < 0.05, 30, 1) / (10 + np.arange(N_TERMS))
    shares = (odds / odds.sum(axis=1, keepdims=True))[rng.integers(N_TERM_TOPICS, size=N_DOCUMENTS)]
    sparse.save_npz(path, sparse.csr_array(rng.multinomial(40, shares).astype(np.uint8)))


def main() -> None:
    folder = ROOT / "data_samples"
    write_noisy_grid(folder / "noisy_grid.parquet")
    write_digits(folder / "digits.h5")
    write_events(folder / "events")
    write_places(folder / "places.parquet")
    write_tickets(folder / "tickets.parquet")
    write_terms(folder / "terms.npz")


if __name__ == "__main__":
    main()

"""A folder for a run's large temporary files, which a resumed run finds again."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from birchdisk.errors import InputError
from birchdisk.scratch.checkpoints import Checkpoints
from birchdisk.text import format_size


@contextmanager
def scratch_folder(
    spill_dir: str | None, output: str, checkpoints: Checkpoints, n_bytes: int
) -> Iterator[Path]:
    """A folder with room for `n_bytes`. It outlasts a failure only if a checkpoint may need it."""
    name = f"birchdisk-{hashlib.sha256(output.encode(errors='replace')).hexdigest()[:16]}"
    folder, is_done = Path(spill_dir or checkpoints.folder) / name, False
    if not checkpoints.any_saved:
        shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    try:
        held_bytes = sum(path.stat().st_size for path in folder.iterdir())
        if (room_bytes := shutil.disk_usage(folder).free + held_bytes) < n_bytes:
            raise InputError(
                f"This run needs up to {format_size(n_bytes)} of scratch space, and there is "
                f"{format_size(room_bytes)} {f'in {spill_dir}' if spill_dir else 'beside OUT'}. "
                "Free some, or give --spill-dir a folder on a larger disk."
            )
        yield folder
        is_done = True
    finally:
        if is_done or not checkpoints.any_saved:
            shutil.rmtree(folder, ignore_errors=True)

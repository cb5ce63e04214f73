"""A cache of folder listings, since behind a URL each one costs a request."""

from contextlib import suppress

from birchdisk.filesystem import locations
from birchdisk.filesystem.locations import Entry


class Folders:
    """The listings made during one search for input files."""

    def __init__(self) -> None:
        self.listed: dict[str, dict[str, Entry]] = {}
        self.passed_over: dict[str, str] = {}  # what may hold data but is not read, and why
        self._looked_up: dict[tuple[str, str], Entry | None] = {}

    def entries(self, folder: str) -> dict[str, Entry]:
        if folder not in self.listed:
            self.listed[folder] = locations.list_folder(folder)
        return self.listed[folder]

    def visible_entries(self, folder: str) -> dict[str, Entry]:
        """`entries`, or none if the folder may not be listed."""
        with suppress(OSError):
            return self.entries(folder)
        return {}

    def subfolder(self, folder: str, name: str) -> str | None:
        """The location of `folder/name`, if it is a folder that the user may see.

        `folder` is not listed for this: one above the input can be huge, or forbidden.
        """
        if folder in self.listed:
            entry = self.listed[folder].get(name)
        else:
            if (folder, name) not in self._looked_up:
                self._looked_up[folder, name] = None
                # Stores refuse in many ways, and some take a name at their root as invalid.
                with suppress(OSError, ValueError):
                    location = locations.join(folder, (name,))
                    self._looked_up[folder, name] = locations.look_up(location)
            entry = self._looked_up[folder, name]
        return entry.location if entry and entry.is_folder else None

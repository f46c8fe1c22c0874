"""Which runs in a shared store are this folder's, when copies of the folder use that store too.

Copies have the same id. So the parent run records which folder wrote last, and how far its journal went.
A folder continues those runs only if its own journal has that past, and the writer is not still at its old path.
"""

import json
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import Refusal
from orchestrator.store import events
from orchestrator.store.folder import Folder
from orchestrator.store.journal import Reader
from orchestrator.tracking.revision import digest

CLAIM_TAG = "orchestrator.claim"


class Claim(NamedTuple):
    path: str
    generation: int
    #: When that generation of the journal was opened, and how many bytes it had.
    opened: float | None
    size: int


class Claimant:
    def __init__(self, reader: Reader) -> None:
        self.reader, self.folder = reader, reader.folder

    def _opening(self, generation: int) -> events.Open | None:
        """None if the line is damaged."""
        try:
            with (self.folder.journal / f"{generation:06}.jsonl").open("rb") as file:
                event = events.decode(file.readline().removesuffix(b"\n"))
        except ValueError, FileNotFoundError:
            return None
        return event if isinstance(event, events.Open) else None

    def _earlier_places(self) -> set[str]:
        openings = filter(None, map(self._opening, range(1, len(self.reader.sizes) + 1)))
        return {opening.owner.folder for opening in openings} - {self.folder.tag}

    def tag(self) -> str:
        """The claim of the journal as it has been read."""
        sizes = self.reader.sizes
        opening = self._opening(len(sizes))
        claim = Claim(str(self.folder.path), len(sizes), opening.time if opening else None, sizes[-1])
        return json.dumps(claim._asdict())

    def choose(self, claims: dict[str, str]) -> str:
        """The id to write under, given the claim tag for each id in the store that begins with the folder's."""
        parsed = {sweep: _parse(tag) for sweep, tag in claims.items()}
        ours = {sweep: claim.generation if claim else 0 for sweep, claim in parsed.items() if self._continues(claim)}
        if ours:
            return max(ours, key=ours.__getitem__)
        # A copy leaves the plain id to its original, which may be starting at this very moment.
        if not claims and not self._earlier_places():
            return self.folder.id
        return f"{self.folder.id}-{digest((self._opening(len(self.reader.sizes)), str(self.folder.path), len(claims)))}"

    def _continues(self, claim: Claim | None) -> bool:
        if claim is None:
            # Format 1 made no claims, and its journal has only a hash of each path. Copies usually lie side by side.
            places = self._earlier_places()
            near = (Folder(path) for path in self.folder.path.parent.glob("*/")) if places else ()
            return not any(other.tag in places and self._is_twin(other.path) for other in near)
        if claim.generation > len(self.reader.sizes):
            return False
        opening = self._opening(claim.generation)
        if opening and claim.opened not in (None, opening.time):
            return False
        if claim.path == str(self.folder.path):
            return True
        return claim.size <= self.reader.sizes[claim.generation - 1] and not self._is_twin(Path(claim.path))

    def _is_twin(self, path: Path) -> bool:
        """Whether another folder at `path` holds this sweep."""
        try:
            return not path.samefile(self.folder.path) and Folder(path).id == self.folder.id
        except FileNotFoundError, NotADirectoryError, Refusal:
            return False
        except PermissionError:
            return True


def _parse(tag: str) -> Claim | None:
    try:
        return Claim(**json.loads(tag))
    except ValueError, TypeError:
        return None

"""Surveying a command's files, with the team and with workers."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from csu_fast import team
from csu_fast.cli.workers import in_workers, worker_count
from csu_fast.errors import InputError
from csu_fast.io.formats import Found, open_image
from csu_fast.training.survey import Surveyed, summarise

_SMALL_BYTES = 2**23  # several larger files, decoded at once, could take too much memory


class Seen(NamedTuple):
    """The last two are its `ImageFile`'s."""

    surveyed: Surveyed
    companions: frozenset[Path]
    left_out: tuple[str, ...]


def look_at_all(
    files: Sequence[Found], axes: str | None, bayer: bool
) -> dict[Found, Seen | InputError]:
    """A set of files counts once, as its first."""
    gathered = team.gather(_look_at_own(team.share(list(files)), axes, bayer))
    known = {found: seen for own in gathered for found, seen in own.items()}
    outcomes, claimed = {}, set[Path]()
    for found in files:
        if not _is_among(found, claimed):
            outcomes[found] = seen = known.get(found) or _look_at(found, axes, bayer)
            if isinstance(seen, Seen):
                claimed |= seen.companions
    return {found: seen for found, seen in outcomes.items() if not _is_among(found, claimed)}


def _look_at_own(
    files: Sequence[Found], axes: str | None, bayer: bool
) -> dict[Found, Seen | InputError]:
    """Passes over the later files of a set, each of which would open all the others."""
    claimed: set[Path] = set()

    def look(batch: Sequence[Found]) -> Iterator[tuple[Found, Seen | InputError]]:
        for found in batch:
            if not _is_among(found, claimed):
                if isinstance(seen := _look_at(found, axes, bayer), Seen):
                    claimed.update(seen.companions)
                yield found, seen

    small = [found for found in files if _is_small(found.path)]
    workers = worker_count(len(small))
    with in_workers(look, small if workers else [], workers) as from_workers:
        known = dict(from_workers)
    claimed.update(*(seen.companions for seen in known.values() if isinstance(seen, Seen)))
    return known | dict(look([found for found in files if found not in known]))


def _look_at(found: Found, axes: str | None, bayer: bool) -> Seen | InputError:
    try:
        with open_image(found.path, axes, bayer) as file:
            surveyed = Surveyed(found.path, axes, bayer, summarise(file.series))
            return Seen(surveyed, file.companions, file.left_out)
    except InputError as error:
        return InputError(*map(str, error.args))  # plain text can pass between processes


def _is_among(found: Found, resolved: set[Path]) -> bool:
    return bool(resolved) and found.path.resolve() in resolved


def _is_small(path: Path) -> bool:
    return os.path.isfile(path) and path.stat().st_size <= _SMALL_BYTES  # noqa: PTH113 (never raises)

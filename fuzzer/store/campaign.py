"""Typed reading and writing of a campaign's folder."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from fuzzer.errors import CampaignError, UserError, explain
from fuzzer.store import lock
from fuzzer.store.database import Change, Database, Snapshot
from fuzzer.store.records import FORMAT_VERSION, Array, Counters, Figures, Lead, Manifest, Status, Test

Shelf = Literal["queue", "failures"]
_Record = TypeVar("_Record")

_FILE = "campaign.lmdb"
_META, _INPUTS, _HISTORY, _LEADS = b"m", b"i", b"h", b"l"
_SHELVES: dict[Shelf, bytes] = {"queue": b"q", "failures": b"f"}


def _key(number: int) -> bytes:
    return number.to_bytes(8, "big")


class Reader:
    """A campaign as it was at one moment."""

    def __init__(self, folder: Path, snapshot: Snapshot) -> None:
        self._folder = folder
        self._snapshot = snapshot
        if snapshot.get(_META, b"format") is None:
            raise _no_campaign(folder)
        version = self._meta(b"format", int)
        if version > FORMAT_VERSION:
            raise UserError(
                f"The campaign in {folder} has format {version}, and this tracefuzz reads up to "
                f"{FORMAT_VERSION}. Upgrade tracefuzz."
            )

    def manifest(self) -> Manifest:
        return self._meta(b"manifest", Manifest)

    def profile(self) -> bytes:
        return self._meta(b"profile", bytes)

    def status(self) -> Status:
        return self._meta(b"status", Status)

    def counters(self) -> Counters:
        return self._meta(b"counters", Counters)

    def history(self) -> list[Figures]:
        return [self._decode(data, Figures) for _, data in self._snapshot.items(_HISTORY)]

    def figures_over_time(self) -> list[Figures]:
        """From the originals alone to the last commit."""
        latest = self.status().figures()
        return [*(point for point in self.history() if point.executions < latest.executions), latest]

    def leads(self) -> list[Lead]:
        return [self._decode(data, Lead) for _, data in self._snapshot.items(_LEADS)]

    def tests(self, shelf: Shelf) -> Iterator[tuple[int, Test]]:
        """Tests and their numbers, in the order of finding. The queue begins with the originals."""
        for key, data in self._snapshot.items(_SHELVES[shelf]):
            yield int.from_bytes(key, "big"), self._decode(data, Test)

    def originals(self) -> list[Test]:
        """Each one's number is its place here."""
        return [test for _, test in islice(self.tests("queue"), self.status().seeds)]

    def input(self, number: int) -> Array | str:
        kind: Any = Array | str
        return self._decode(self._snapshot.get(_INPUTS, _key(number)), kind)

    def _meta(self, key: bytes, kind: type[_Record]) -> _Record:
        return self._decode(self._snapshot.get(_META, key), kind)

    def _decode(self, data: bytes | None, kind: type[_Record]) -> _Record:
        try:
            return msgspec.msgpack.decode(data or b"", type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise UserError(f"The campaign in {self._folder} is damaged ({error}). Restore it from a copy.") from error


class Changes(list[Change]):
    """What one transaction will write."""

    def begin_campaign(self, manifest: Manifest, profile: bytes) -> None:
        for key, record in ((b"format", FORMAT_VERSION), (b"manifest", manifest), (b"profile", profile)):
            self._put(_META, key, record)

    def set_state(self, status: Status, counters: Counters) -> None:
        self._put(_META, b"status", status)
        self._put(_META, b"counters", counters)

    def add_to_history(self, figures: Figures) -> None:
        self._put(_HISTORY, _key(figures.executions), figures)

    def add_test(self, shelf: Shelf, number: int, test: Test, value: Array | str) -> None:
        self._put(_SHELVES[shelf], _key(number), test)
        self._put(_INPUTS, _key(number), value)

    def set_lead(self, lead: Lead) -> None:
        self._put(_LEADS, _key(lead.origin) + _key(2 * lead.outcome + lead.is_natural), lead)

    def remove_failure(self, number: int) -> None:
        self.extend(Change(table, _key(number), None) for table in (_SHELVES["failures"], _INPUTS))

    def _put(self, table: bytes, key: bytes, record: object) -> None:
        self.append(Change(table, key, msgspec.msgpack.encode(record)))


@contextmanager
def read_campaign(folder: Path) -> Iterator[Reader]:
    """Safe while the campaign runs."""
    if not has_store(folder):
        raise _no_campaign(folder)
    with _open(folder, writable=False) as database, database.read() as snapshot:
        yield Reader(folder, snapshot)


@contextmanager
def present_campaign(folder: Path) -> Iterator[Reader]:
    """For what only shows a campaign. Records that each decode may still contradict each other."""
    try:
        with read_campaign(folder) as reader:
            yield reader
    except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError, StopIteration) as error:
        raise UserError(
            f"Cannot make sense of the campaign in {folder} ({explain(error)}). If it was copied, copy it again."
        ) from error


def refuse_existing(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give --out a folder for the campaign.")
    if has_store(folder):
        with _open(folder, writable=False) as database, database.read() as snapshot:
            # A store whose maker was killed before its first commit holds nothing to lose.
            if any(snapshot.items(_META)):
                raise UserError(
                    f"{folder} already holds a campaign. Go on with 'tracefuzz resume {folder}', "
                    "or choose another --out."
                )


class Writer:
    """The one process that may change a campaign."""

    def __init__(self, folder: Path, is_new: bool = False) -> None:
        self.folder = folder
        with ExitStack() as stack:
            try:
                if is_new:
                    folder.mkdir(parents=True, exist_ok=True)
                elif not has_store(folder):
                    raise _no_campaign(folder)
                held = stack.enter_context(lock.acquire(folder))
            except OSError as error:
                raise CampaignError(f"Cannot write to {folder}: {error.strerror}.") from error
            if is_new:
                refuse_existing(folder)
            self._database = stack.enter_context(_open(folder, writable=True))
            lock.vouch(held, folder / _FILE)
            stack.callback(lock.vouch, held, folder / _FILE)
            self._resources = stack.pop_all()

    def commit(self, changes: Changes) -> None:
        self._database.write(changes)

    def close(self) -> None:
        self._resources.close()


def _open(folder: Path, writable: bool) -> "closing[Database]":
    is_foreign = has_store(folder) and not lock.is_vouched_for(folder / _FILE)
    return closing(Database(folder / _FILE, writable, is_foreign))


def has_store(folder: Path) -> bool:
    return (folder / _FILE).is_file() and (folder / _FILE).stat().st_size > 0


def _no_campaign(folder: Path) -> UserError:
    if folder.is_file():
        return UserError(f"{folder} is a file. Name the campaign's folder.")
    if (folder / _FILE).is_file():
        return UserError(f"There is no campaign in {folder}: its store is empty. Restore it from a copy, or run anew.")
    return UserError(f"There is no campaign in {folder}. Start one with 'tracefuzz run CONFIG --out {folder}'.")

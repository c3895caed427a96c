"""Tables of bytes in one LMDB file."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, NamedTuple
from weakref import WeakValueDictionary

import lmdb

from fuzzer.errors import StoreError, UserError
from fuzzer.store.lock import is_linked, remove_if_linked

_FIRST_MAP_SIZE = 2**26
_CRASHES = (signal.SIGBUS, signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE)
_READ_ALL = """
import lmdb, sys
with lmdb.open(sys.argv[1], subdir=False, readonly=True, lock=sys.argv[2] == "True").begin() as all:
    sum(len(value) for _, value in all.cursor())
"""


class Change(NamedTuple):
    table: bytes
    key: bytes
    value: bytes | None
    """None deletes the key."""


class Snapshot:
    """The tables as they were at one moment. A table is a one-byte prefix of the keys."""

    def __init__(self, transaction: lmdb.Transaction) -> None:
        self._transaction = transaction

    def get(self, table: bytes, key: bytes) -> bytes | None:
        value = self._transaction.get(table + key)
        return None if value is None else bytes(value)

    def items(self, table: bytes) -> Iterator[tuple[bytes, bytes]]:
        cursor = self._transaction.cursor()
        if cursor.set_range(table):
            for key, value in cursor:
                if key[:1] != table:
                    return
                yield bytes(key[1:]), bytes(value)


class _Environment:
    """LMDB allows one environment per file and process, so a process's readers and its writer share this."""

    open: ClassVar["WeakValueDictionary[tuple[int, int], _Environment]"] = WeakValueDictionary()
    registry_lock = threading.Lock()

    def __init__(self) -> None:
        self.lmdb: lmdb.Environment | None = None
        self.is_writable = self.is_locked = False
        self.users = 0
        # Growing the map, or reopening it for writing, ends this process's open transactions.
        self.lock = threading.RLock()

    def enter(self, path: Path, writable: bool, is_foreign: bool) -> None:
        with self.lock:
            if self.lmdb is None or (writable and not self.is_writable):
                self._close()
                if is_foreign and not _can_be_read(path):
                    raise lmdb.InvalidError("not all of it can be read")
                if writable:
                    remove_if_linked(Path(f"{path}-lock"))
                self.is_locked = writable or _may_lock(path)
                self.lmdb = lmdb.open(
                    str(path.resolve()),
                    subdir=False,
                    readonly=not writable,
                    lock=self.is_locked,
                    map_size=_FIRST_MAP_SIZE,
                    mode=0o666,
                )
                if _is_short(self.lmdb, path) and not _can_be_read(path):
                    self._close()
                    raise lmdb.InvalidError("its end is missing")
                self.is_writable = writable
                if writable:
                    self.lmdb.reader_check()  # A killed reader would keep old pages from being reused.
            self.users += 1

    def leave(self) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self._close()

    def _close(self) -> None:
        if self.lmdb is not None:
            self.lmdb.close()
        self.lmdb = None


def _may_lock(path: Path) -> bool:
    """Even a reader writes to the lock file. In someone else's campaign that may be forbidden, or lead elsewhere."""
    lock = Path(f"{path}-lock")
    return lock.is_file() and not is_linked(lock) and not path.is_symlink() and os.access(lock, os.W_OK)


def _is_short(environment: lmdb.Environment, path: Path) -> bool:
    """A whole file may be short too, if its last pages were freed before they were ever written."""
    return bool(path.stat().st_size < (environment.info()["last_pgno"] + 1) * environment.stat()["psize"])


def _can_be_read(path: Path) -> bool:
    """LMDB trusts its file, and a wrong length or page number in it kills the process. So another one tries first."""
    command = [sys.executable, "-P", "-c", _READ_ALL, str(path.resolve()), str(_may_lock(path))]
    done = subprocess.run(command, capture_output=True)
    return -done.returncode not in _CRASHES and b"\nlmdb." not in done.stderr


class Database:
    def __init__(self, path: Path, writable: bool, is_foreign: bool = False) -> None:
        """A file `is_foreign` if it was copied from elsewhere, and so may hold anything."""
        self._path = path = path.absolute()
        try:
            if writable and not path.exists():
                path.touch()
            with _Environment.registry_lock:
                identity = (path.stat().st_dev, path.stat().st_ino)
                self._shared = _Environment.open.setdefault(identity, _Environment())
            self._shared.enter(path, writable, is_foreign)
        except (lmdb.Error, OSError) as error:
            if writable and not isinstance(error, lmdb.InvalidError | lmdb.VersionMismatchError):
                raise self._unwritable(error) from error
            raise self._unreadable(error) from error

    def close(self) -> None:
        self._shared.leave()

    @contextmanager
    def read(self) -> Iterator[Snapshot]:
        with self._shared.lock:
            try:
                with self._begin_reading() as transaction:
                    try:
                        yield Snapshot(transaction)
                    finally:
                        self._require_undisturbed(transaction)
            except lmdb.Error as error:
                raise self._unreadable(error) from error

    def write(self, changes: Sequence[Change]) -> None:
        """Makes all of the changes durable, or none."""
        with self._shared.lock:
            while True:
                try:
                    with self._lmdb.begin(write=True) as transaction:
                        for table, key, value in changes:
                            if value is None:
                                transaction.delete(table + key)
                            else:
                                transaction.put(table + key, value)
                    return
                except lmdb.MapFullError:
                    self._lmdb.set_mapsize(2 * self._lmdb.info()["map_size"])
                except lmdb.Error as error:
                    raise self._unwritable(error) from error

    @property
    def _lmdb(self) -> lmdb.Environment:
        assert self._shared.lmdb is not None, "the database is closed"
        return self._shared.lmdb

    def _begin_reading(self) -> lmdb.Transaction:
        while True:
            try:
                return self._lmdb.begin()
            except lmdb.MapResizedError:
                self._lmdb.set_mapsize(0)

    def _require_undisturbed(self, transaction: lmdb.Transaction) -> None:
        """A writer cannot know of a reader that has no lock, and reuses its pages after two commits."""
        if not self._shared.is_locked and self._lmdb.info()["last_txnid"] > transaction.id() + 1:
            raise UserError(
                f"{self._path} changed while it was being read. Try again, or wait for the campaign to stop, "
                f"or get permission to write to {self._path.name}-lock."
            )

    def _unreadable(self, error: Exception) -> UserError:
        return UserError(f"{self._path} is damaged, or is not a campaign's store ({error}). Restore it from a copy.")

    def _unwritable(self, error: Exception) -> StoreError:
        return StoreError(
            f"Cannot write to {self._path} ({error}); the disk may be full. "
            "All that was shown so far is saved. Make room, then go on with 'tracefuzz resume'."
        )

"""Tables of bytes in one LMDB file."""

import os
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

_FIRST_MAP_SIZE = 2**26
_READ_ALL = """
import lmdb, os, sys
with lmdb.open(sys.argv[1], subdir=False, readonly=True, lock=os.access(sys.argv[1] + "-lock", os.W_OK)).begin() as all:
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

    open: ClassVar["WeakValueDictionary[Path, _Environment]"] = WeakValueDictionary()
    registry_lock = threading.Lock()

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lmdb: lmdb.Environment | None = None
        self.is_writable = False
        self.users = 0
        # Growing the map, or reopening it for writing, ends this process's open transactions.
        self.lock = threading.RLock()

    def enter(self, writable: bool) -> None:
        with self.lock:
            if self.lmdb is None or (writable and not self.is_writable):
                self._close()
                self.lmdb = lmdb.open(
                    str(self.path),
                    subdir=False,
                    readonly=not writable,
                    # Someone else's campaign, or one on a read-only disk, can still be read.
                    lock=writable or os.access(f"{self.path}-lock", os.W_OK),
                    map_size=_FIRST_MAP_SIZE,
                    mode=0o666,
                )
                if _is_truncated(self.lmdb, self.path):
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


def _is_truncated(environment: lmdb.Environment, path: Path) -> bool:
    """Reading a page past a mapped file's end kills the process, so where that might happen, another one tries first.

    A whole file may be short too, if its last pages were freed before they were ever written.
    """
    pages = environment.info()["last_pgno"] + 1
    if path.stat().st_size >= pages * environment.stat()["psize"]:
        return False
    return subprocess.run([sys.executable, "-P", "-c", _READ_ALL, path], capture_output=True).returncode != 0


class Database:
    def __init__(self, path: Path, writable: bool) -> None:
        self._path = path = path.resolve()
        with _Environment.registry_lock:
            self._shared = _Environment.open.setdefault(path, _Environment(path))
        try:
            self._shared.enter(writable)
        except lmdb.Error as error:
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
                    yield Snapshot(transaction)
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

    def _unreadable(self, error: lmdb.Error) -> UserError:
        return UserError(f"{self._path} is damaged, or is not a campaign's store ({error}). Restore it from a copy.")

    def _unwritable(self, error: lmdb.Error) -> StoreError:
        return StoreError(
            f"Cannot write to {self._path} ({error}); the disk may be full. "
            "All that was shown so far is saved. Make room, then go on with 'tracefuzz resume'."
        )

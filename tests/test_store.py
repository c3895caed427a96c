import subprocess
import sys
import threading
from contextlib import closing

import msgspec
import pytest
import torch
from msgspec.structs import replace

import fuzzer
from abstraction import Abstraction, Trace
from fuzzer.engine.head import Head
from fuzzer.engine.worker import Worker
from fuzzer.setup.resuming import reload_target
from fuzzer.store import lock
from fuzzer.store.campaign import Writer, read_campaign
from fuzzer.store.database import Change, Database
from fuzzer.store.records import Budget
from tests.support import assert_consistent, contents, run


@pytest.fixture
def pair(toy, out):
    """A head with two real workers, driven by hand."""
    run(toy, out, 1)
    with closing(Head(out)) as head:
        head.begin(Budget(executions=5000), None)
        workers = [Worker(head.briefing(), reload_target(out, {}), must_repeat=True) for _ in range(2)]
        for number, worker in enumerate(workers):
            head.join(replace(worker.status(), number=number))
        yield head, workers


def test_a_retried_job_counts_once(pair, out):
    head, workers = pair
    result = workers[0].run(head.assign(0))
    head.merge(result)
    before = fuzzer.status(out), contents(out)
    head.merge(result)
    assert result.findings and (fuzzer.status(out), contents(out)) == before


def test_the_head_drops_what_another_worker_found_first_and_passes_on_the_rest(pair, out):
    head, workers = pair
    sent = 0
    while jobs := [job for job in map(head.assign, (0, 1)) if job]:
        for result in [workers[job.worker].run(job) for job in jobs]:
            sent += sum(finding.test.outcome is None for finding in result.findings)
            head.merge(result)
    status = fuzzer.status(out)
    assert status.executions == 5001
    # Workers that heard nothing from each other would send nearly every find twice.
    assert 0.75 * sent < status.queue - status.seeds < sent
    assert_consistent(out)
    with read_campaign(out) as campaign:
        abstraction = Abstraction.from_bytes(campaign.profile())
        paths = [Trace(torch.tensor(test.path.numpy()).long()[None]) for _, test in campaign.tests("queue")]
    states = torch.cat([abstraction.chain.states_of(path) for path in paths]).unique()
    assert status.coverage["bscov"] == pytest.approx(int((states >= 0).sum()) / status.abstraction.states)


def test_the_map_grows_under_a_reader_in_another_process(tmp_path):
    path = tmp_path / "data"
    script = """
import sys, pathlib
from fuzzer.store.database import Database
database = Database(pathlib.Path(sys.argv[1]), writable=False)
print("open", flush=True); input()
with database.read() as snapshot: print(sum(len(value) for _, value in snapshot.items(b"t")))
"""
    with closing(Database(path, writable=True)) as database:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", script, path], **pipes) as reader:
            assert reader.stdout.readline() == "open\n"
            database.write([Change(b"t", bytes([n]), bytes(2**20)) for n in range(150)])
            assert int(reader.communicate("\n")[0]) == 150 * 2**20


def test_status_works_inside_the_writing_process(toy, out):
    pairs = []
    fuzzer.run(toy, out, executions=1000, workers=0, on_progress=lambda s: pairs.append((s, fuzzer.status(out))))
    assert len(pairs) > 2 and all(shown == stored for shown, stored in pairs[:-1])


def test_run_never_overwrites_a_campaign(toy, out):
    run(toy, out, 100)
    before = contents(out)
    with pytest.raises(fuzzer.UserError, match=r"already holds a campaign.*resume"):
        run(toy, out, 100)
    assert contents(out) == before


def test_a_store_killed_before_its_first_commit_can_be_started_again(toy, out):
    Writer(out, is_new=True).close()
    with pytest.raises(fuzzer.UserError, match="no campaign"):
        fuzzer.resume(out)
    assert run(toy, out, 100).executions == 100


def test_resume_waits_for_a_dying_writer_and_refuses_a_living_one(toy, out, monkeypatch):
    run(toy, out, 100)
    writer = Writer(out)
    with monkeypatch.context() as patch, pytest.raises(fuzzer.UserError, match="Another process is running"):
        patch.setattr(lock, "_PATIENCE_SECONDS", 0.2)
        fuzzer.resume(out, executions=100)
    threading.Timer(1, writer.close).start()
    assert fuzzer.resume(out, executions=100).executions == 200


def test_a_newer_format_is_refused(toy, out):
    run(toy, out, 10)
    with closing(Database(out / "campaign.lmdb", writable=True)) as database:
        database.write([Change(b"m", b"format", msgspec.msgpack.encode(2))])
    with pytest.raises(fuzzer.UserError, match=r"format 2.*Upgrade"):
        fuzzer.status(out)


def test_a_foreign_file_is_refused_and_left_alone(toy, out):
    out.mkdir()
    (out / "campaign.lmdb").write_bytes(b"someone else's" * 1000)
    for command in (lambda: fuzzer.status(out), lambda: run(toy, out)):
        with pytest.raises(fuzzer.UserError, match="not a campaign's store"):
            command()
    assert (out / "campaign.lmdb").read_bytes() == b"someone else's" * 1000

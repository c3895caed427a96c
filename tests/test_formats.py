"""What users have stored still opens, and what is damaged or foreign gets a message."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import closing, suppress

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import fuzzer
from fuzzer.config import Config, read_config
from fuzzer.store.campaign import Writer, read_campaign
from fuzzer.store.database import Change, Database
from tests.support import ROOT, assert_consistent, cli, contents

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6) | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=6) | st.integers(), inner, max_size=3),
    max_leaves=6,
)
WITH_FIXTURES = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def stored(tmp_path):
    """A project with a campaign and a detector in format 1. Its digits are from UCI's optdigits (CC BY 4.0)."""
    return shutil.copytree(ROOT / "tests/stored/format1", tmp_path / "project")


def test_a_campaign_in_format_1(stored):
    campaign = stored / "campaign"
    before, status = contents(campaign), fuzzer.status(campaign)
    assert (status.executions, status.faults, status.stored, status.queue) == (300, 12, 31, 24)
    assert fuzzer.report(campaign).shown == 12
    assert fuzzer.replay(fuzzer.export(campaign, stored / "faults").path).failing == 31
    assert fuzzer.resume(campaign, executions=200).executions == 500 and contents(campaign)[:24] == before[:24]
    assert fuzzer.shrink(campaign).shrunk
    assert_consistent(campaign)


def test_a_detector_in_format_1(stored):
    scores = fuzzer.detect_score(stored / "detector", stored / "seeds.npz").scores
    assert scores == pytest.approx([2.3348, 3.4891, 3.2564, 4.2544], abs=2e-3)


@pytest.mark.parametrize("size", [100, 4096, 9000, 70_000])
def test_a_truncated_store(stored, size):
    with (stored / "campaign/campaign.lmdb").open("r+b") as file:
        file.truncate(size)
    # In a process of its own: reading past the end of a mapped file would kill this one.
    done = cli("export", stored / "campaign", stored / "faults")
    assert done.returncode == 2 and "Restore it from a copy" in done.stderr


@pytest.mark.parametrize("was_written_here", [False, True])
def test_a_copy_with_a_wrong_length_inside(stored, was_written_here):
    file = stored / "campaign/campaign.lmdb"
    if was_written_here:
        Writer(stored / "campaign").close()
    # A node's header is 8 bytes, and begins with its value's length.
    file.write_bytes(re.sub(rb"(?s).{4}(.{4}mstatus)", lambda node: b"\0\0\xf0\0" + node[1], file.read_bytes()))
    done = cli("status", stored / "campaign")
    assert done.returncode == 2 and "not all of it can be read" in done.stderr


@WITH_FIXTURES
@given(st.data())
def test_a_damaged_record_gives_a_message_or_is_read(stored, tmp_path_factory, data):
    campaign = shutil.copytree(stored / "campaign", tmp_path_factory.mktemp("damaged") / "campaign")
    table = data.draw(st.sampled_from([b"m", b"q", b"f", b"i", b"h"]))
    with closing(Database(campaign / "campaign.lmdb", writable=True)) as database:
        with database.read() as snapshot:
            key, value = data.draw(st.sampled_from(list(snapshot.items(table))[:5]))
        at = data.draw(st.integers(0, min(len(value), 400) - 1))
        damaged = value[:at] + data.draw(st.binary(min_size=1, max_size=2)) + value[at + 1 :]
        database.write([Change(table, key, data.draw(st.sampled_from([damaged, value[:at], None])))])
    for read in (fuzzer.status, fuzzer.history, lambda folder: fuzzer.export(folder, folder / "faults")):
        with suppress(fuzzer.UserError):
            assert read(campaign)


def test_reading_a_campaign_runs_none_of_its_code_and_writes_nowhere_else(stored, tmp_path):
    (stored / "model.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    precious, campaign = tmp_path / "precious", stored / "campaign"
    precious.write_text("mine")
    for name in ("campaign.lmdb-lock", "writer.lock", "report.html"):
        (campaign / name).symlink_to(precious)
    os.mkfifo(campaign / "marks.json")
    before = set(tmp_path.rglob("*"))
    assert fuzzer.status(campaign).faults == fuzzer.report(campaign).shown == 12
    assert fuzzer.export(campaign, tmp_path / "out.npz").exported == 31
    assert precious.read_text() == "mine" and set(tmp_path.rglob("*")) - before == {tmp_path / "out.npz"}


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_writer_does_not_write_through_a_link(stored, tmp_path, link):
    (tmp_path / "precious").write_text("mine")
    for name in ("campaign.lmdb-lock", "writer.lock"):
        link(tmp_path / "precious", stored / "campaign" / name)
    Writer(stored / "campaign").close()
    assert (tmp_path / "precious").read_text() == "mine"


def test_a_reader_without_a_lock_notices_a_writer(stored):
    resume = f"import fuzzer; fuzzer.resume({str(stored / 'campaign')!r}, executions=1000, workers=0)"
    with pytest.raises(fuzzer.UserError, match="changed while"), read_campaign(stored / "campaign"):
        subprocess.run([sys.executable, "-c", resume], check=True)


@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ("classes: [no, yes, 007, 1:30, 2024-13-45]", "classes", ["no", "yes", "007", "1:30", "2024-13-45"]),
        ("executions: 1e6", "executions", 1_000_000),
        ("executions: 50_000", "executions", 50_000),
        ("mutation:\n  # rotate: 5", "mutation", {}),
        ("scouting: off", "scouting", False),
        ("mutation: {radius: 1e-3}", "mutation", {"radius": 0.001}),
        ("variants: {a: &a {keep: 1}, b: {<<: *a}}", "variants", {"a": {"keep": 1}, "b": {"keep": 1}}),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_yaml_is_read_as_it_was_meant(tmp_path, line, key, value, encoding):
    (tmp_path / "c.yaml").write_text(f"model: m.py:load\nkind: text\nseeds: s.csv\n{line}\n", encoding, newline="\r\n")
    assert getattr(read_config(tmp_path / "c.yaml", {})[0], key) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time: 5m\ntime: 1h", "lines 4 and 5"),
        ("time: 1:30", "such as 90s"),
        ("search: &a {b: *a}", "200,000 values"),
        (
            "\n".join(f"k{n}: &k{n} [{', '.join([f'*k{n - 1}' if n else 'x'] * 9)}]" for n in range(12)),
            "200,000 values",
        ),
        ("search: " + "[" * 5000, "nested too deeply"),
        ("seed: !!int x", "wrong tag"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
    ],
    ids=lambda text: text[:12],
)
def test_yaml_that_is_ambiguous_or_endless_is_refused(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(f"model: m.py:load\nkind: text\nseeds: s.csv\n{text}\n")
    with pytest.raises(fuzzer.UserError, match=message):
        read_config(tmp_path / "c.yaml", {})


@WITH_FIXTURES
@given(st.dictionaries(st.sampled_from([*Config.model_fields, "other", 3]), VALUES, max_size=3), st.binary(max_size=3))
def test_any_configuration_is_read_or_gets_a_message(tmp_path, keys, tail):
    required = {"model": "model.py:load", "kind": "image", "seeds": "seeds.npz"}
    (tmp_path / "campaign.yaml").write_bytes(yaml.safe_dump(required | keys, sort_keys=False).encode() + tail)
    with suppress(fuzzer.UserError):
        assert read_config(tmp_path / "campaign.yaml", {})[0].model is not None

"""What is too large is refused by a process that has too little memory and time to read it."""

import io
import json
import struct
import subprocess
import sys
import zipfile
import zlib

import av
import numpy as np
import pytest
import soundfile
from PIL import Image

from fuzzer.config import Config
from fuzzer.data import limits
from fuzzer.data.media import MEDIA
from fuzzer.data.opening import open_source
from fuzzer.errors import UserError
from fuzzer.project import Project

READ_UNDER_A_CAP = """
import json, resource, sys
from pathlib import Path
import av, psutil
from fuzzer.config import Config
from fuzzer.data.media import MEDIA
from fuzzer.data.opening import open_source
from fuzzer.errors import UserError
from fuzzer.project import Project

resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 2**28,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
settings = json.loads(sys.argv[1])
project = Project(Config(model="", **settings), Path.cwd())
try:
    open_source(project, "seeds", settings["seeds"], MEDIA[settings["kind"]]).read_all(project.config)
except UserError as error:
    print(error)
"""


def picture(side):
    def write(path):
        Image.new("L", (1, 1)).save(buffer := io.BytesIO(), "png")
        data = buffer.getvalue()
        header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
        path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])

    return write


def sparse(start):
    def write(path):
        with path.open("wb") as file:
            file.write(start)
            file.truncate(2**31)

    return write


def long_wave(path):
    soundfile.write(buffer := io.BytesIO(), np.zeros(1), 48000, "PCM_16", format="WAV")
    sparse(buffer.getvalue()[:40] + struct.pack("<I", 2**31 - 44))(path)


def archive(member, claimed):
    def write(path):
        with zipfile.ZipFile(path, "w") as file:
            for name in ("x.npy", "y.npy"):
                np.save(buffer := io.BytesIO(), np.zeros((1, 4, 4), np.uint8))
                file.writestr(name, buffer.getvalue())
            file.getinfo(member).file_size = claimed

    return write


def film(path):
    with av.open(str(path), "w") as file:
        stream = file.add_stream("mpeg4", rate=8)
        stream.width = stream.height = 2048
        file.mux(stream.encode(av.VideoFrame(2048, 2048, "yuv420p")) + stream.encode())


def huge_array(path):
    np.lib.format.open_memmap(path, "w+", np.uint8, (1, 2**14, 2**14))


@pytest.mark.parametrize(
    ("name", "write", "settings", "limit"),
    [
        ("a.png", picture(13_000), {"kind": "image", "size": [8, 8]}, limits.PIXELS),
        ("a.png", picture(100_000), {"kind": "image"}, limits.PIXELS),
        ("a.png", picture(8000), {"kind": "image"}, limits.VALUES),
        ("a.npy", huge_array, {"kind": "image"}, limits.VALUES),
        ("a.wav", long_wave, {"kind": "audio"}, limits.SAMPLES),
        (
            "a.wav",
            lambda p: soundfile.write(p, np.zeros(10**5), 1),
            {"kind": "audio", "sample_rate": 8000},
            limits.VALUES,
        ),
        ("a.avi", film, {"kind": "video"}, limits.VALUES),
        ("a.txt", sparse(b"word"), {"kind": "text"}, limits.LINE),
        ("a.csv", sparse(b"text,label\nword"), {"kind": "text"}, limits.LINE),
        ("a.csv", lambda p: p.write_text("text\n" + "word " * 300_000), {"kind": "text"}, limits.CHARACTERS),
        ("a/b.txt", sparse(b"word"), {"kind": "text"}, limits.CHARACTERS),
        ("a.txt", lambda p: p.write_text("word\n" * 2_000_000), {"kind": "text"}, limits.SEEDS),
        ("a.npz", archive("x.npy", 2**40), {"kind": "image"}, limits.EXPANSION),
        ("a.npz", archive("y.npy", 2**40), {"kind": "image"}, limits.LABEL_BYTES),
    ],
)
def test_past_a_limit_comes_a_refusal_that_names_the_file_and_the_way_out(tmp_path, name, write, settings, limit):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    write(tmp_path / name)
    given = json.dumps(settings | {"seeds": name.partition("/")[0]})
    done = subprocess.run([sys.executable, "-c", READ_UNDER_A_CAP, given], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert name in done.stdout and f"{limit.most:,} {limit.unit}" in done.stdout and limit.way_out in done.stdout


def read(folder, name, kind, **settings):
    project = Project(Config(model="", kind=kind, seeds=name, **settings), folder)
    return open_source(project, "seeds", name, MEDIA[kind]).read_all(project.config).items


def test_a_photo_of_a_hundred_megapixels_is_within_the_limits(tmp_path):
    Image.new("L", (12_000, 9000), 7).save(tmp_path / "a.jpg")
    assert (read(tmp_path, "a.jpg", "image", size=[8, 8])[0] == 7).all()


@pytest.mark.parametrize("name", ["SEED_BYTES", "FRAMES"])
def test_the_limits_that_are_too_high_to_reach_here(tmp_path, monkeypatch, name):
    film(tmp_path / "a.avi")
    monkeypatch.setattr(limits, name, getattr(limits, name)._replace(most=0))
    with pytest.raises(UserError, match=getattr(limits, name).unit):
        read(tmp_path, "a.avi", "video", size=[8, 8])

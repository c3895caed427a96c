"""Files as people really save them give what a clean file gives, or a message."""

import io
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from fuzzer import UserError
from fuzzer.config import Config
from fuzzer.data.media import MEDIA
from fuzzer.data.numbers import parse_numbers
from fuzzer.data.opening import open_source
from fuzzer.project import Project
from fuzzer.store.records import Form

GREY = np.random.default_rng(0).integers(0, 256, (6, 9), dtype=np.uint8)
WAVE = np.rint(9000 * np.sin(np.arange(4000) * 2 * np.pi * 440 / 8000) * np.hanning(4000)).astype(np.int16)


def source(path, kind, **settings):
    config = Config(model="m:m", kind=kind, seeds=str(path), **settings)
    return open_source(Project(config, Path.cwd()), "seeds", str(path), MEDIA[kind]), config


def read(path, kind, **settings):
    opened, config = source(path, kind, **settings)
    return opened.read_all(config)


def turned(picture):
    picture = picture.transpose(Image.Transpose.ROTATE_90)
    exif = Image.Exif()
    exif[0x0112] = 6
    file = io.BytesIO()
    picture.save(file, "PNG", exif=exif)
    return file.getvalue()


@pytest.mark.parametrize("channels", [1, 3])
def test_image_modes(tmp_path, channels):
    grey = Image.fromarray(GREY)
    pictures = {"a.PNG": grey, "b c.bmp": grey.convert("RGB"), "\u00e9.png": grey.convert("RGBA"), "e.gif": grey}
    pictures |= {"p.png": grey.convert("P"), "la.png": grey.convert("LA"), "k.TIFF": grey.convert("CMYK")}
    pictures |= {"deep.png": Image.fromarray(GREY.astype(np.uint16) * 257)}
    for name, picture in pictures.items():
        picture.save(tmp_path / name)
    (tmp_path / "turned.png").write_bytes(turned(grey))
    for junk in (".DS_Store", "._a.png", "notes.txt", ".cache/x.png", "__MACOSX/y.png"):
        (tmp_path / junk).parent.mkdir(exist_ok=True)
        (tmp_path / junk).write_text("junk")
    block = read(tmp_path, "image", channels=channels)
    assert len(block.items) == 9 and all(np.array_equal(item, [GREY] * channels) for item in block.items)


def test_one_text_or_molecule_to_a_line(tmp_path):
    (tmp_path / "a.smi").write_bytes(b"\xef\xbb\xbfCCO ethanol\r\n\r\nC#N\r\n")
    assert read(tmp_path / "a.smi", "smiles").items == ["CCO", "C#N"]


def test_transparency_shows_white(tmp_path):
    Image.new("RGBA", (2, 2), (9, 9, 9, 0)).save(tmp_path / "a.png")
    assert (read(tmp_path, "image").items[0] == 255).all()


@pytest.mark.parametrize(
    ("name", "subtype", "channels", "rate", "error"),
    [
        ("a.WAV", "PCM_16", 1, 8000, 0),
        ("a.wav", "PCM_24", 2, 8000, 0),
        ("a.wav", "PCM_32", 6, 8000, 0),
        ("a.wav", "FLOAT", 1, 8000, 0),
        ("a.flac", "PCM_16", 2, 8000, 0),
        ("a.wav", "PCM_U8", 1, 8000, 256),
        ("a.wav", "PCM_16", 1, 44_100, 3),
        ("a.ogg", "VORBIS", 1, 16_000, 400),
        ("a.mp3", "MPEG_LAYER_III", 2, 48_000, 400),
    ],
)
def test_audio_formats(tmp_path, name, subtype, channels, rate, error):
    count = 4000 * rate // 8000
    moments = np.arange(count) * 8000 / rate
    wave = (
        WAVE
        if rate == 8000
        else 9000 * np.sin(moments * 2 * np.pi * 440 / 8000) * np.interp(moments, range(4000), np.hanning(4000))
    )
    samples = np.tile(wave[:, None] / 32768, channels)
    soundfile.write(tmp_path / name, samples, rate, subtype)
    (item,) = read(tmp_path, "audio", sample_rate=8000).items
    assert item.dtype == np.int16 and np.abs(item.astype(int) - WAVE).max() <= error


def test_class_folders_and_a_broken_file(tmp_path):
    for name in ("dog/deep/1.png", "cat/2.png"):
        (tmp_path / name).parent.mkdir(parents=True)
        Image.fromarray(GREY).save(tmp_path / name)
    assert read(tmp_path, "image")[1:] == (["cat", "dog"], ["cat/2.png", "dog/deep/1.png"])
    (tmp_path / "cat/cut.png").write_bytes((tmp_path / "cat/2.png").read_bytes()[:70])
    with pytest.raises(UserError, match=r"cat/cut\.png.*remove it"):
        read(tmp_path, "image")
    (tmp_path / "cat/cut.png").rename(tmp_path / "loose.png")
    with pytest.raises(UserError, match=r"loose\.png lies beside the class folders"):
        read(tmp_path, "image")


TEXTS = ['a, b; "c"', "two\nlines ", "=1+1 \u00e9"]


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"a, b; ""c""",1.5\n"two\nlines ",-2\n=1+1 \u00e9,0.125\n',
        '\ufeffText , LABEL\r\n"a, b; ""c""", 1.5\r\n\r\n,\r\n"two\nlines ",-2\r\n=1+1 \u00e9,0.125',
        'My text, as of May;;\n;;\nid;label;text\n1;1,5;"a, b; ""c"""\n2;-2;"two\nlines "\n3;0,125;=1+1 \u00e9\n;;\n',
        'sep=\t\ntext\tlabel\t\n"a, b; ""c"""\t1.5\t\n"two\nlines "\t\u22122\t\n=1+1 \u00e9\t1.25e-1\t\n',
        '"text","label"\r"a, b; ""c""","1,5"\r"two\nlines ","-2"\r"=1+1 \u00e9","0,125"\r',
    ],
)
def test_csv_dialects(tmp_path, content):
    (tmp_path / "a.CSV").write_bytes(content.encode())
    block = read(tmp_path / "a.CSV", "text")
    assert block.items == TEXTS and parse_numbers(list(map(str, block.labels))) == [1.5, -2, 0.125]


@pytest.mark.parametrize(
    "content",
    [
        ",a,b c,label\n0,1.5,1200,1\n1,0.25,3,0\n",
        "Sales\n\nA;B c;Label\n1,5;1.200,0;1\n0,25;3;0\n",
        "a;b;label\n1,5;1.200;1\n0,25;3;0\n",
        'Trips, May 2024\na,b,label\n1.5,"1,200",1\n0.25,3,0\n',
    ],
)
def test_feature_tables(tmp_path, content):
    (tmp_path / "a.csv").write_text(content)
    block = read(tmp_path / "a.csv", "tabular")
    assert (np.array(block.items).tolist(), block.labels) == ([[1.5, 1200], [0.25, 3]], ["1", "0"])


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("text", b"text,label\nfine,1\na, b,1\n", "line 3.*3 cells"),
        ("text", b'text,label\n"never closed,1\nb,0\n', "line 2"),
        ("text", b"review,label\na,1\n", "no header row with a column 'text'"),
        ("text", b"text,label\n,1\n", "Line 2.*no text"),
        ("text", b"text,Text\na,b\n", "2 columns named"),
        ("text", b"text,label\n", "holds no inputs"),
        ("text", "text\ncaf\u00e9\n".encode("cp1252"), "CSV UTF-8"),
        ("image", b"path,label\ngone.png,1\n", "Line 2.*'gone.png'"),
        ("tabular", b'a,b\n"1,234",2\n', "column 'a'.*decimals or thousands"),
        ("tabular", b"a,b\n1,2\n3,n/a\n", "Line 3.*'n/a' in the column 'b'"),
        ("tabular", b"a;b\n14.242;2\n", "column 'a'.*decimals or thousands"),
        ("tabular", b"44;4031,5;1,5\n52;2943,5;2,5\n", "no header row"),
        ("tabular", b"a,b,label\ncm,kg,class\n1,2,0\n", "Line 2.*'cm'"),
        ("tabular", b"1.5,2\n3,4\n", "no header row"),
    ],
)
def test_csv_refusals(tmp_path, kind, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read(tmp_path / "a.csv", kind)


@pytest.mark.parametrize("name", ["big.npy", "big.npz"])
def test_a_large_array_is_streamed(tmp_path, monkeypatch, name):
    monkeypatch.setattr("fuzzer.data.arrays._MOST_BYTES_IN_MEMORY", 2**20)
    x = np.zeros((8192, 64, 64), np.uint8)
    x[-1] = 7
    np.save(tmp_path / name, x) if name.endswith("y") else np.savez_compressed(tmp_path / name, x=x)
    tracemalloc.start()
    opened, config = source(tmp_path / name, "image")
    total = sum(int(block.items.sum()) for block in opened.blocks(256, config))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == x.sum() and peak < x.nbytes / 4


ITEMS = {
    "image": arrays(np.uint8, st.tuples(st.sampled_from([1, 3]), st.integers(5, 9), st.integers(5, 9))),
    "video": arrays(np.uint8, st.tuples(st.just(3), st.sampled_from([1, 3]), st.integers(5, 9), st.integers(5, 9))),
    "audio": arrays(np.int16, st.integers(1, 50)),
    "text": st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1),
    "smiles": st.sampled_from(["CCO", "F/C=C\\Cl", "[O-]C#N"]),
    "tabular": arrays(np.float32, 3, elements=st.floats(width=32, allow_nan=False, allow_infinity=False)),
}


@pytest.mark.parametrize("kind", ITEMS)
@given(data=st.data())
def test_any_input_survives_export_and_reload_exactly(kind, data):
    item, medium = data.draw(ITEMS[kind]), MEDIA[kind]
    form = Form(kind, sample_rate=8000, features=("a", "b", "c"))
    settings = {"frames": 3, "channels": item.shape[-3]} if kind in ("image", "video") else {}
    with TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "all.npz", **medium.to_arrays([item], form))
        assert np.array_equal(read(folder / "all.npz", kind, **settings).items[0], item)
        columns = medium.write(item, folder / "one", form)
        if "path" in columns:
            assert np.array_equal(read(folder, kind, **settings).items[0], item)
        else:
            values = list(columns.values())
            assert np.array_equal(np.float32(values), item) if kind == "tabular" else values == [item]

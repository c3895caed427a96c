"""How alike the model's traces of two inputs, or of two sets, are."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from abstraction.similarity import MEASURES, paired_similarity, similarity_matrix
from fuzzer.analysis.bench import Bench, subject_for_analysis
from fuzzer.errors import UserError
from fuzzer.parts import as_user_errors
from fuzzer.pictures.chain import draw_paths, require_picture
from fuzzer.writing import require_free, write_whole

_MOST_PAIRS = 2**28


class Similarity(Struct):
    stsim: float
    """The mean over the pairs, as is `ttsim`."""
    ttsim: float
    pairs: int


def similarity(
    config: str | Path | Mapping[str, Any],
    first: str | Path,
    second: str | Path,
    *,
    paired: bool = False,
    out: str | Path | None = None,
    picture: str | Path | None = None,
    set: Mapping[str, Any] | None = None,
) -> Similarity:
    """Compares each input of `first` with each of `second`; if `paired`, only with the one at the same position.

    `out` is an `.npz` file for every pair's values, and `picture` shows the first pair's paths.
    """
    if out is not None:
        require_free(Path(out))
        if Path(out).suffix.lower() != ".npz":
            raise UserError(f"The values are written as arrays, so --out must end in .npz, and {out} does not.")
    if picture is not None:
        require_picture(Path(picture))
        require_free(Path(picture))
    with as_user_errors():
        bench = Bench(subject_for_analysis(config, set))
        one, other = (bench.paths(source) for source in [bench.open(first), bench.open(second)])
    if paired and len(one) != len(other):
        raise UserError(f"--paired needs equally many inputs, and there are {len(one):,} and {len(other):,}.")
    if not paired and len(one) * len(other) > _MOST_PAIRS:
        raise UserError(f"That would be over {_MOST_PAIRS:,} pairs. Give fewer inputs, or --paired.")
    values = {name: (paired_similarity if paired else similarity_matrix)(one, other, name).numpy() for name in MEASURES}
    if out is not None:
        np.savez(buffer := io.BytesIO(), stsim=values["stsim"], ttsim=values["ttsim"])
        write_whole(Path(out), buffer.getvalue())
    if picture is not None:
        paths = [path.states[0, : path.steps[0]].numpy() for path in (one, other)]
        title = ", ".join(
            f"{name} {each.flat[0]:.2f}" for name, each in zip(("STSim", "TTSim"), values.values(), strict=True)
        )
        draw_paths(
            bench.abstraction.chain.cells.cpu().numpy(),
            paths,
            [Path(first).name, Path(second).name],
            title,
            Path(picture),
        )
    means = [float(values[name].mean(dtype=np.float64)) for name in MEASURES]
    return Similarity(means[0], means[1], values["stsim"].size)

"""DeepStellar's first three studies, and testRNN's on coverage and minimal suites. It prints docs/results.md's tables.

python benchmarks/studies.py              # all of them
python benchmarks/studies.py detection    # or some: images speech sensitivity detection suites
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import detection
import numpy as np
import soundfile
import torch
import typer
from digit_models import DATA
from mnist import load
from paper_data import digits500
from rapidfuzz.distance import Levenshtein
from scipy.stats import mannwhitneyu, spearmanr

import fuzzer
from abstraction import Trace, paired_similarity
from abstraction.similarity import MEASURES
from fuzzer.analysis.bench import Bench, subject_for_analysis
from fuzzer.model.runner import Reading
from fuzzer.oracles.transcripts import words
from fuzzer.search.random import random_mutants
from mutators.audio import AudioMutator
from mutators.mutator import Context

MNIST, SPEECH = detection.ROOT / "examples/mnist.yaml", detection.ROOT / "examples/wav2vec2.yaml"
GRIDS = [(2, 5), (2, 40), (3, 5), (3, 10), (3, 20), (3, 40), (4, 10)]
EACH = 100


def digit_sets(folder: Path) -> dict[str, Path]:
    """100 originals; and of each, 100 slight perturbations and 100 tries of each attack from noisy starts."""
    model, seeds = load().eval(), np.load(DATA / "mnist/seeds100.npz")
    origins = torch.arange(100).repeat(EACH)
    x, y = torch.tensor(seeds["x"][:, None])[origins] / 255, torch.tensor(seeds["y"])[origins]
    generator = torch.Generator().manual_seed(0)
    slight = detection.rounded((x + 0.02 * torch.randn(x.shape, generator=generator)).clamp(0, 1))
    parts = [detection.digit_attacks(model, *part) for part in zip(slight.split(1000), y.split(1000), strict=True)]
    made = {"perturbed": slight} | {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
    del made["BIM, 25 steps"]
    paths = {"originals": DATA / "mnist/seeds100.npz"}
    for number, (name, images) in enumerate(made.items()):
        is_wanted = (model(images).argmax(1) == y) == (name == "perturbed")
        paths[name] = folder / f"set{number}.npz"
        np.savez(paths[name], x=(images[is_wanted, 0] * 255).round().byte(), seed=origins[is_wanted])
    return paths


def similarity_on_images(sets: dict[str, Path]) -> None:
    print("\n| Grid | Set | Inputs | STSim | p | TTSim | p |")
    for grid in ((3, 10), (3, 40)):
        bench = bench_for(MNIST, grid)
        originals, benign = bench.paths(bench.open(sets["originals"])), {}
        for name, path in list(sets.items())[1:]:
            own, cells = originals[torch.tensor(np.load(path)["seed"])], []
            for measure in MEASURES:
                values = paired_similarity(own, bench.paths(bench.open(path)), measure)
                test = mannwhitneyu(benign.setdefault(measure, values), values, alternative="greater")
                cells += [f"{values.mean():.3f}", "" if name == "perturbed" else f"{test.pvalue:.1g}"]
            print(f"| {grid} | {name} | {len(own):,} | {' | '.join(cells)} |", flush=True)


@torch.inference_mode()
def similarity_on_speech() -> None:
    """The usual mutants seldom change a transcript, so noise goes up to the speech's own level."""
    bench = bench_for(SPEECH, (3, 10))
    clips = sorted((soundfile.read(path, dtype="int16")[0] for path in DATA.glob("speech/*.flac")), key=len)[:10]
    mutator = AudioMutator.create(clips, paper="deepstellar", context=Context(16000), noise=(0, 30))
    recipes = random_mutants(mutator, torch.Generator().manual_seed(0), 150)
    recipes = mutator.apply(recipes, torch.full((150,), list(mutator.operators).index("noise")), torch.Generator())
    mutants = [mutator.render(recipes[row : row + 1]).items()[0] for row in range(len(recipes))]
    before, after = (
        bench.subject.runner.run_items(items, [Reading("h", bench.abstraction.project)]) for items in (clips, mutants)
    )
    pairs = zip(recipes.origins.tolist(), after.outputs, strict=True)
    distances = [Levenshtein.distance(words(before.outputs[origin]), words(text)) for origin, text in pairs]
    paths: list[Trace] = [bench.abstraction.locate(execution.summaries[0]) for execution in (before, after)]
    print(
        f"\nwav2vec2, {len(mutants)} mutants of {len(clips)} clips; {np.count_nonzero(distances)} transcripts changed"
    )
    for measure in MEASURES:
        result = spearmanr(paired_similarity(paths[0][recipes.origins], paths[1], measure), distances)
        print(f"{measure} against word distance: Spearman {result.statistic:.2f}, p {result.pvalue:.1g}", flush=True)


def sensitivity(sets: dict[str, Path]) -> None:
    """Each criterion's relative rise when a set is added to the originals; from zero, the value itself."""
    inverted = {f"{name} inverted": {"like": name, "inverted": True} for name in ("wscov", "wtcov")}
    for number, grid in enumerate(GRIDS):
        bench = bench_for(MNIST, grid, criteria=inverted | {"6-sbcov": {"like": "sbcov", "n": 6}})
        start = bench.reached(bench.open(sets["originals"]))[1]
        if not number:
            print(f"\n| Grid | Added | {' | '.join(start)} |")
        attacked = [bench.reached(bench.open(path))[1] for path in list(sets.values())[2:]]
        added = {"perturbed": [bench.reached(bench.open(sets["perturbed"]))[1]], "adversarial": attacked}
        for title, more in added.items():
            before, after = (
                bench.shares(start),
                bench.shares({n: np.any([m[n] for m in (start, *more)], 0) for n in start}),
            )
            cells = (f"{after[n] / before[n] - 1:+.0%}" if before[n] else f"to {after[n]:.1%}" for n in start)
            print(f"| {grid} | {title} | {' | '.join(cells)} |", flush=True)


def suites(folder: Path) -> None:
    config, names = detection.ROOT / "benchmarks/papers/testrnn.yaml", ["layer_nc", "bc", "sc", "tc+", "tc-"]
    fuzzer.run(config, folder / "testrnn", executions=20_000, workers=0, strategy="testrnn", set={"shrink": 0})
    failures = np.load(fuzzer.export(folder / "testrnn", folder / "failures.npz").path)
    originals = np.stack([x for x, _ in digits500()])
    model, random = load().eval(), np.random.default_rng(0)
    noisy = (originals + random.normal(0, 25, originals.shape)).clip(0, 255).round().astype(np.uint8)
    labels = [model(torch.tensor(images[:, None]) / 255).argmax(1).numpy() for images in (originals, noisy)]
    samples = {
        "originals": originals,
        "benign mutants": noisy[labels[0] == labels[1]],
        "adversarial mutants": failures["x"],
    }

    def show(title: str, suite) -> None:
        print(
            f"| {title} | {suite.inputs} | {' | '.join(f'{suite.coverage[name]:.2f}' for name in names)} |", flush=True
        )

    print(f"\n| Suite | Inputs | {' | '.join(names)} |")
    for title, images in samples.items():
        np.save(folder / "some.npy", random.permutation(images)[:200])
        show(title, fuzzer.coverage(config, folder / "some.npy", criteria=names))
    for name in names:
        result = fuzzer.coverage(config, folder / "testrnn", criteria=names, by=[name], distil=folder / f"{name}.npz")
        if name == names[0]:
            show("a campaign's queue", result)
        show(f"its minimal suite for {name}", result.distilled)


def bench_for(config: Path, grid: tuple[int, int], **settings) -> Bench:
    return Bench(subject_for_analysis(config, {"grid": {"components": grid[0], "partitions": grid[1]}, **settings}))


def main(studies: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    studies = studies or ["images", "speech", "sensitivity", "detection", "suites"]
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        sets = digit_sets(folder) if {"images", "sensitivity"} & set(studies) else {}
        runs = {
            "images": lambda: similarity_on_images(sets),
            "speech": similarity_on_speech,
            "sensitivity": lambda: sensitivity(sets),
            "detection": lambda: [
                *(detection.on_digits(name, folder) for name in detection.MODELS),
                detection.on_spoken_digits(folder),
            ],
            "suites": lambda: suites(folder),
        }
        for study in studies:
            runs[study]()


if __name__ == "__main__":
    typer.run(main)

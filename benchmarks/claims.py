"""The fuzzing papers' comparisons, run with `compare`. It prints the tables of docs/results.md.

python benchmarks/claims.py deepstellar testrnn lenet1 lenet4 lenet5 table resnet
"""

from pathlib import Path

import typer

import fuzzer

PAPERS = Path(__file__).with_name("papers")
GRADIENT = ["test4deep", "dlfuzz", "deepxplore"]
DIGITS = {"faults": 0, "failures": 0, "seeds_broken": 0, "seconds": 1}


def table(study: str, strategies: list[str], executions: int, figures: list[str], repeats: int = 5, **settings) -> None:
    comparison = fuzzer.compare(
        PAPERS / f"{study}.yaml", strategies, executions=executions, repeats=repeats, set=settings
    )
    print(f"\n| {study}, {executions:,} executions {settings or ''} | {' | '.join(figures)} |")
    for name, contender in comparison.strategies.items():
        spreads = ((contender.figures.get(figure), DIGITS.get(figure, 3)) for figure in figures)
        cells = (f"{each.mean:,.{digits}f} ± {each.deviation:,.{digits}f}" if each else "" for each, digits in spreads)
        start = {key: round(value, 3) for key, value in contender.curves[0][0].coverage.items() if key in figures}
        print(f"| {name} | {' | '.join(cells)} | originals alone: {start}", flush=True)


def main(studies: list[str]) -> None:
    for study in studies:
        if study == "deepstellar":
            strategies = ["transitions", "states", "unguided", "deeptest"]
            table(study, strategies, 88_000, ["faults", "failures", "bscov", "btcov"])
        elif study == "testrnn":
            for executions in (2000, 50_000):
                figures = ["failures", "seeds_broken", "layer_nc", "bc", "sc", "tc+", "tc-"]
                table(study, ["targeted", "untargeted"], executions, figures)
        else:
            executions, repeats = (3000, 1) if study == "resnet" else (30_000, 3)
            for threshold in (0.25, 0.75):
                figures, criteria = ["nc", "failures", "faults", "change", "seconds"], {"nc": {"threshold": threshold}}
                table(study, GRADIENT, executions, figures, repeats, criteria=criteria)


if __name__ == "__main__":
    typer.run(main)

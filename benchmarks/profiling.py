"""The time and memory that an abstraction takes, beside one bare forward pass over the same inputs.

python benchmarks/profiling.py examples/mnist.yaml
"""

import resource
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
import typer

from fuzzer.config import read_config
from fuzzer.project import Project
from fuzzer.setup.profiling import fit
from fuzzer.setup.subject import load_subject
from mutators import Batch


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - started


@torch.inference_mode()
def main(config: Path, repeats: int = 5) -> None:
    subject = load_subject(Project(*read_config(config, {})))
    target, train = subject.target, subject.sources["train"]
    chain = fit(subject).chain
    # Before the bare pass's inputs are made, which take more than the abstraction does.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20

    def bare_pass(size: int) -> float:
        blocks = train.blocks(size, target.project.config)
        calls = [target.prepare(Batch.of(block.items, target.device)) for block in blocks]
        return _seconds(lambda: [target.model(*call.args, **call.kwargs) for call in calls])

    best = min((subject.runner.chunk * factor // 4 or 1 for factor in (1, 2, 4, 8, 16)), key=bare_pass)
    pairs = [(_seconds(lambda: fit(subject)), bare_pass(best)) for _ in range(repeats)]
    fitting, bare = (statistics.median(times) for times in zip(*pairs, strict=True))
    print(f"{len(chain.cells):,} states and {len(chain.transitions):,} transitions in {fitting:.2f} s")
    print(f"{fitting / bare:.2f} bare forward passes of {bare:.2f} s (batch {best}); peak memory {peak:.2f} GB")


if __name__ == "__main__":
    typer.run(main)

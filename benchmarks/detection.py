"""The detectors against attacks, beside the top softmax score. `studies.py` runs it with the other studies."""

import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from digit_models import DATA, gru
from mnist import load as lstm
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

import fuzzer
from abstraction import Tracer
from abstraction.detection import Detector, Guard
from abstraction.detection.gaussians import Seen
from mutators import attacks

ROOT = Path(__file__).parents[1]
MODELS = {"LSTM": (lstm, ROOT / "examples/mnist.yaml"), "GRU": (gru, ROOT / "benchmarks/mnist_gru.yaml")}
SPOKEN, EPS = ROOT / "examples/spoken_digits.yaml", 0.1


def auroc(benign, adversarial) -> str:
    return f"{100 * roc_auc_score([0] * len(benign) + [1] * len(adversarial), [*benign, *adversarial]):.2f}"


def rounded(inputs: Tensor, levels: int = 255) -> Tensor:
    return (inputs * levels).round() / levels


def digit_attacks(model: torch.nn.Module, x: Tensor, y: Tensor) -> dict[str, Tensor]:
    """Those that still fool the model as 8-bit images, with the rows of their originals."""
    made = {
        "FGSM": attacks.fgsm(model, x, y, EPS),
        "BIM, stopped at the flip": attacks.bim(model, x, y, EPS, 3 / 255, 25, stop_at_flip=True),
        "BIM, 25 steps": attacks.bim(model, x, y, EPS, 3 / 255, 25),
        "DeepFool": attacks.deepfool(model, x, y),
    }
    return {name: rounded(each) for name, each in made.items()}


def knowing_attack(model: torch.nn.Module, folder: Path, x: Tensor, y: Tensor) -> Tensor:
    """BIM on the wrong class's lead, less the detector's score: 200 steps, keeping the least suspect success."""
    scorer, tracer = Detector.load(folder).scorer, Tracer.of(model, x)
    best, lowest, point = x.clone(), torch.full((len(x),), torch.inf), x.clone()
    for step in range(200):
        point.requires_grad_()
        logits, signals = tracer.trace(lambda point=point: model(point), len(x))
        lead = logits.scatter(1, y[:, None], -torch.inf).amax(1) - logits.gather(1, y[:, None])[:, 0]
        scores = scorer.distances(Seen(signals["h"], logits))
        (gradient,) = torch.autograd.grad(torch.where(lead > 3, -scores, lead).sum(), point)
        is_better = (lead > 1) & (scores < lowest)
        best[is_better], lowest[is_better] = point[is_better].detach(), scores[is_better].detach()
        moved = point.detach() + gradient.sign() * (3 if step < 100 else 1) / 255
        point = moved.clamp(x - 25 / 255, x + 25 / 255).clamp(0, 1)
    return best


def cost(model: torch.nn.Module, guard: Guard, x: Tensor) -> str:
    """The median, over interleaved runs, of the extra time."""
    with torch.inference_mode():
        pairs = [[timeit.timeit(lambda each=each: each(x), number=5) for each in (model, guard)] for _ in range(40)]
    return f"{np.median([guarded / bare for bare, guarded in pairs]) - 1:.0%}"


def row(title: str, detectors: dict[str, Callable], benign, attacked, threshold: float) -> None:
    cells = [auroc(score(benign), score(attacked)) for score in detectors.values()]
    caught = np.mean(np.array(detectors["default"](attacked)) > threshold)
    count = len(attacked[0] if isinstance(attacked, tuple) else attacked)
    print(f"| {title} | {count:,} | {' | '.join(cells)} | {caught:.1%} |", flush=True)


@torch.no_grad()
def softmax_doubt(model: Callable, *arguments: Tensor) -> list[float]:
    return (-model(*arguments).double().log_softmax(1).amax(1)).tolist()


def on_digits(name: str, folder: Path) -> None:
    load, config = MODELS[name]
    model, test = load().eval(), np.load(DATA / "mnist/test.npz")
    x, y = torch.tensor(test["x"][:, None]) / 255, torch.tensor(test["y"])
    right = (model(x[:3000]).argmax(1) == y[:3000]).nonzero()[:, 0]
    benign, x, y = x[3000:], x[right], y[right]
    sets = {title: each[model(each).argmax(1) != y] for title, each in digit_attacks(model, x, y).items()}

    fitted = fuzzer.detect_fit(config, folder / name)
    guard = Guard(model, fitted.path)
    detectors = {"default": lambda inputs: guard(inputs)[1].tolist()}
    # With one feature, any training of the paper's classifier gives the same AUROC.
    np.save(folder / "attacked.npy", sets["FGSM"].numpy()[:300])
    for method in ("stsim", "ttsim"):
        path = fuzzer.detect_fit(
            config, folder / f"{name}-{method}", method=method, adversarial=folder / "attacked.npy"
        ).path
        detectors[method] = lambda inputs, other=Guard(model, path): other(inputs)[1].tolist()  # noqa: B008
    detectors["softmax"] = lambda inputs: softmax_doubt(model, inputs)

    for strategy in ("auto", "random"):
        campaign = folder / f"{name}-{strategy}"
        fuzzer.run(config, campaign, executions=88_000, workers=0, strategy=strategy)
        failures = np.load(fuzzer.export(campaign, campaign / "failures.npz").path)["x"]
        sets[f"`{strategy}`'s stored failures"] = torch.tensor(failures[:, None]) / 255
    knowing = knowing_attack(model, folder / name, x[:500], y[:500])
    sets["An attacker who knows the detector, of 500"] = knowing[model(knowing).argmax(1) != y[:500]]

    print(f"\n| {name} | Inputs | {' | '.join(detectors)} | Flagged |")
    for title, attacked in sets.items():
        row(title, detectors, benign, attacked, guard.threshold)
    print(f"False alarms on {len(benign):,} test images: {(guard(benign)[1] > guard.threshold).float().mean():.2%}")
    print("Cost of scoring:", {size: cost(model, guard, benign[:size]) for size in (1, 32, 256, 1024)})


def on_spoken_digits(folder: Path) -> None:
    import spoken_digits

    model, recordings = spoken_digits.load().eval(), spoken_digits.seeds()
    x = pad_sequence([wave for wave, _ in recordings], batch_first=True)
    lengths, y = torch.tensor([len(wave) for wave, _ in recordings]), torch.tensor([label for _, label in recordings])
    guard = Guard(model, fuzzer.detect_fit(SPOKEN, folder / "spoken").path)
    detectors = {"default": lambda pair: guard(*pair)[1].tolist(), "softmax": lambda pair: softmax_doubt(model, *pair)}
    given, eps = (lambda waves: model(waves, lengths), x, y), 0.002
    made = {
        "FGSM": attacks.fgsm(*given, eps, (-1, 1)),
        "BIM, stopped at the flip": attacks.bim(*given, eps, eps / 10, 25, True, (-1, 1)),
        "BIM, 25 steps": attacks.bim(*given, eps, eps / 10, 25, False, (-1, 1)),
    }
    print(f"\n| Spoken digits | Inputs | {' | '.join(detectors)} | Flagged |")
    for title, waves in made.items():
        waves = rounded(waves, 32768)
        fooled = (model(waves, lengths).argmax(1) != y) & (model(x, lengths).argmax(1) == y)
        row(title, detectors, (x, lengths), (waves[fooled], lengths[fooled]), guard.threshold)
    alarms = []
    for half in (0, 1):  # The seeds may set the threshold, so each half is judged with the other as seeds.
        np.savez(folder / "half.npz", x=x[half::2], lengths=lengths[half::2], y=y[half::2])
        settings = {"seeds": folder / "half.npz"}
        other = Guard(model, fuzzer.detect_fit(SPOKEN, folder / f"half{half}", set=settings).path)
        alarms += (other(x, lengths)[1] > other.threshold)[1 - half :: 2].tolist()
    print(f"False alarms on {len(alarms)} unseen test clips: {np.mean(alarms):.2%}")

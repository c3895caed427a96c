"""The originals of the papers' studies."""

import numpy as np
from digit_models import DATA


def _digits(count: int) -> list[tuple[np.ndarray, int]]:
    test = dict(np.load(DATA / "mnist/test.npz"))
    return [(test["x"][row], test["y"][row]) for row in np.random.RandomState(0).permutation(10_000)[:count]]


def digits200() -> list[tuple[np.ndarray, int]]:
    return _digits(200)


def digits500() -> list[tuple[np.ndarray, int]]:
    return _digits(500)

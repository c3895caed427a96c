import math
from io import BytesIO

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_sample_image

from mutators import MutatorError
from mutators.image import ImageMutator
from mutators.image.blur import BLURS, BlurredOriginals
from mutators.image.columns import TRANSFORMS
from mutators.image.jpeg import jpeg
from mutators.image.warp import inverse_maps, warp
from mutators.recipes import distinct_rows
from tests.support import any_lineage, lineage

PHOTO = np.ascontiguousarray(load_sample_image("china.jpg")[100:228, 150:310])
PLANES = torch.tensor(PHOTO).permute(2, 0, 1)[None].contiguous()


@given(
    st.tuples(st.sampled_from([1, 3]), st.integers(1, 40), st.integers(1, 40)) | st.just((3, 100, 120)),
    st.sampled_from([None, "deepstellar"]),
    st.integers(0, 1000),
    st.integers(1, 30),
)
def test_every_mutant_is_within_budget(shape, paper, seed, depth):
    originals = np.random.default_rng(seed).integers(0, 256, (3, *shape), dtype=np.uint8)
    mutator = ImageMutator.create(originals, paper=paper)
    recipes = any_lineage(mutator, seed, depth, count=12)
    mutants = mutator.render(recipes).values
    assert mutants.dtype == torch.uint8 and mutants.shape[1:] == shape
    difference = (mutants.int() - mutator.references(recipes).int()).abs().flatten(1)
    assert (((difference > 0).sum(1) < math.floor(0.02 * math.prod(shape))) | (difference.amax(1) < 76)).all()
    shares = recipes.parameters[:, :TRANSFORMS]
    assert (shares.abs().sum(1) <= 1 + 1e-5).all()
    assert paper is None or (shares.count_nonzero(1) <= 1).all()


def test_deepstellar_draws_every_operator_over_the_paper_s_ranges():
    mutator = ImageMutator.create(np.zeros((1, 1, 28, 28), np.uint8), paper="deepstellar")
    described = mutator.describe(lineage(mutator, 0, 1, count=30_000))
    values = {name: [d[name] for d in described if name in d] for name in mutator.operators}
    ranges = {"translate": (-3, 2), "scale": (0.8, 1), "shear": (-0.5, 0.4), "rotate": (-30, 29)}
    ranges |= {"contrast": (0.6, 1.1), "brightness": (-20, 19), "gaussian_noise": (0, 0.1**0.5), "speckle": (0, 1)}
    for name, (low, high) in ranges.items():
        quartiles = np.quantile(values[name], [0, 0.25, 0.5, 0.75, 1])
        np.testing.assert_allclose(quartiles, np.linspace(low, high, 5), atol=0.05 * (high - low))
        assert low <= min(values[name]) and max(values[name]) <= high + 1e-4
    assert set(values["blur"]) == {blur.name for blur in BLURS}
    assert set(values["pixels"]) == set(range(1, 10))
    assert set(values["salt_and_pepper"]) == {4}
    assert not values["jpeg"]


@pytest.mark.parametrize(("side", "blurs", "farthest"), [(8, 0, 6 / 7), (28, 8, 3), (100, 9, 8)])
def test_the_default_budget_suits_the_image_s_size(side, blurs, farthest):
    mutator = ImageMutator.create(np.zeros((1, 1, side, side), np.uint8))
    described = mutator.describe(any_lineage(mutator, 0, 6, count=3000))
    assert {d["blur"] for d in described if "blur" in d} == {blur.name for blur in BLURS[:blurs]}
    assert max(abs(d.get("translate", 0)) for d in described) == pytest.approx(farthest, rel=0.03)


def test_one_large_image_among_digits_does_not_make_them_photos():
    originals = [np.zeros((1, side, side), np.uint8) for side in (28, 28, 500)]
    assert ImageMutator.create(originals).options.jpeg is None


def test_a_lineage_keeps_its_one_transform():
    mutator = ImageMutator.create(np.zeros((1, 1, 28, 28), np.uint8), paper="deepstellar")
    parents = lineage(mutator, 0, 1, count=500)
    children = mutator.mutate(parents, torch.Generator().manual_seed(1))
    before, after = parents.parameters[:, :TRANSFORMS], children.parameters[:, :TRANSFORMS]
    assert before.any() and torch.equal(before[before.any(1)], after[before.any(1)])


def test_an_empty_recipe_is_its_original():
    mutator = ImageMutator.create(PLANES.numpy())
    recipes = mutator.unchanged(torch.tensor([0]))
    assert torch.equal(mutator.render(recipes).values, PLANES)
    assert (mutator.describe(recipes), mutator.distance(recipes).item()) == ([{}], 0)


def test_a_mutant_does_not_depend_on_its_batch():
    mutator = ImageMutator.create(PLANES.numpy()[:, :, :30, :40])
    parents = lineage(mutator, 0, 4)
    recipes = mutator.mutate(parents[torch.arange(len(parents)).repeat(3)], torch.Generator().manual_seed(1))
    alone = torch.cat([mutator.render(recipes[row : row + 1]).values for row in range(len(recipes))])
    difference = (mutator.render(recipes).values.int() - alone.int()).abs()
    # A resampled value that lies on a half may round either way.
    assert difference.max() <= 2 and difference.float().mean() < 1e-3


def test_originals_may_differ_in_size():
    originals = [np.full((1, side, side + 2), side, np.uint8) for side in (9, 30, 9, 16)]
    mutator = ImageMutator.create(originals, operators=["rotate"])
    recipes = lineage(mutator, 0, 2, count=12)
    groups = mutator.groups(recipes)
    assert sorted(torch.cat(groups).tolist()) == list(range(12))
    for rows in groups:
        for origin, mutant in zip(recipes.origins[rows], mutator.render(recipes[rows]).items(), strict=True):
            assert np.array_equal(mutant, originals[origin])


@pytest.mark.parametrize("blur", BLURS, ids=lambda blur: blur.name)
def test_blurs_agree_with_opencv(blur):
    kind, _, size = blur.name.partition(" ")
    edge = {"borderType": cv2.BORDER_REPLICATE}
    expected = {
        "box": lambda: cv2.blur(PHOTO, (int(size),) * 2, **edge),
        "gaussian": lambda: cv2.GaussianBlur(PHOTO, (int(size),) * 2, 0, **edge),
        "median": lambda: cv2.medianBlur(PHOTO, int(size)),
        "bilateral": lambda: cv2.bilateralFilter(PHOTO, 6, 50, 50, **edge),
    }[kind]()
    assert np.abs(blur.apply(PLANES)[0].permute(1, 2, 0).numpy().astype(int) - expected).max() <= 1


def test_remembered_blurs_are_the_computed_ones():
    originals = PLANES[0, :, None, :20, :20]
    remembered, computed = (BlurredOriginals(originals, remember) for remember in (True, False))
    for seed in range(3):
        origins, blurs = (torch.randint(n, (20,), generator=torch.Generator().manual_seed(seed + n)) for n in (3, 10))
        assert torch.equal(remembered.get(origins, blurs), computed.get(origins, blurs))


@pytest.mark.parametrize(
    ("shift", "scale", "shear", "degrees"),
    [(2, 1, 0, 0), (0, 0.8, 0, 0), (0, 1, 0.4, 0), (0, 1, 0, 25), (-3, 0.9, -0.2, -9)],
)
def test_warps_agree_with_opencv_on_an_oblong_image(shift, scale, shear, degrees):
    height, width = PHOTO.shape[:2]
    centre = ((width - 1) / 2, (height - 1) / 2)
    shearing = np.array([[1, shear, -shear * centre[1]], [0, 1, 0], [0, 0, 1]])
    forward = cv2.getRotationMatrix2D(centre, degrees, scale) @ shearing + [[0, 0, shift]] * 2
    expected = cv2.warpAffine(PHOTO, forward, (width, height), borderMode=cv2.BORDER_REPLICATE)
    maps = inverse_maps(*torch.tensor([[shift], [scale], [shear], [degrees]], dtype=torch.float32))
    assert np.abs(warp(PLANES.float(), maps)[0].permute(1, 2, 0).numpy() - expected).mean() < 0.5


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("quality", [25, 60, 90])
def test_jpeg_agrees_with_a_real_file(quality, mode):
    picture, file = Image.fromarray(PHOTO[:125, :150]).convert(mode), BytesIO()
    picture.save(file, "JPEG", quality=quality)
    original, real = (torch.tensor(np.atleast_3d(p)).permute(2, 0, 1).float() for p in (picture, Image.open(file)))
    ours = jpeg(original[None], torch.tensor([float(quality)]))[0].round().clamp(0, 255)
    assert (ours - real).abs().mean() < 0.35 * (original - real).abs().mean()


@given(st.lists(st.tuples(st.integers(0, 2), *[st.sampled_from([0.0, 0.5, -0.5, 1.0, 0.1])] * 3), min_size=1))
def test_distinct_rows(rows):
    table = torch.tensor(rows)
    firsts, places = distinct_rows(table[:, 0].long(), table[:, 1:])
    assert len(firsts) == len(set(rows)) and torch.equal(table[firsts][places], table)


def test_unknown_operators_are_named():
    with pytest.raises(MutatorError, match=r"no operator 'spin'.*rotate"):
        ImageMutator.create(PLANES.numpy(), operators=["spin"])

"""The SMILES, video and tabular mutators."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem

from fuzzer.oracles import NumberOracle
from mutators import Context, MutatorError, Recipes
from mutators.smiles import SmilesMutator
from mutators.tabular import TabularMutator
from mutators.video import VideoMutator
from tests.support import any_lineage, lineage, rendered

MOLECULES = ["CC(=O)Oc1ccccc1C(=O)O", "N[C@@H](C)C(=O)O", "F/C=C/Cl", "[Na+].[O-]C(=O)C", "C", "C[C@H]1CC[C@@H](O)CC1"]


@given(st.integers(0, 1000))
def test_every_spelling_is_the_same_molecule(seed):
    mutator = SmilesMutator.create(MOLECULES)
    recipes = lineage(mutator, seed, 2, count=24)
    spellings = rendered(mutator, recipes)
    assert len(set(spellings)) > 10
    for origin, spelling in zip(recipes.origins, spellings, strict=True):
        assert Chem.MolToInchi(Chem.MolFromSmiles(spelling)) == Chem.MolToInchi(Chem.MolFromSmiles(MOLECULES[origin]))


def test_a_salt_s_fragments_change_places_and_a_stored_recipe_keeps_its_meaning():
    mutator = SmilesMutator.create(["c1ccccc1.O.Cl"])
    assert len(set(rendered(mutator, lineage(mutator, 0, 1, count=100)))) == 6
    stored = Recipes(torch.tensor([0]), torch.tensor([[1.0]]))
    assert SmilesMutator.create(MOLECULES).render(stored).values == ["O=C(Oc1c(C(=O)O)cccc1)C"]


def test_an_invalid_molecule_is_named():
    with pytest.raises(MutatorError, match="'C1CC' is not a valid SMILES"):
        SmilesMutator.create(["CCO", "C1CC"])


def test_a_regression_fails_when_it_moves_by_more_than_the_labels_vary():
    oracle = NumberOracle([1.0, 5.0], torch.tensor([[0.0], [10.0]]), None, torch.device("cpu"))
    verdict = oracle.verdict(torch.tensor([[1.9], [2.1], [-2.1], [9.0]]), torch.tensor([0, 0, 0, 1]))
    assert oracle.tolerance == 2 and verdict.failed.tolist() == [False, True, True, False]
    assert verdict.outcome[1:3].tolist() == [1, 0]


@given(st.sampled_from([(1, 9, 12), (3, 20, 17), (3, 96, 100)]), st.integers(1, 10))
def test_every_frame_gets_the_same_transform_and_bounded_noise(shape, depth):
    still = np.random.default_rng(depth).integers(0, 256, shape, dtype=np.uint8)
    mutator = VideoMutator.create(np.stack([still] * 3)[None])
    recipes = any_lineage(mutator, depth, depth, count=8)
    references, mutants = mutator.references(recipes), mutator.render(recipes).values
    assert (references == references[:, :1]).all() and (references[:, 0] != torch.tensor(still)).any()
    assert (mutants.int() - references.int()).abs().max() < 76
    assert not any({"pixels", "salt_and_pepper"} & described.keys() for described in mutator.describe(recipes))


@given(st.integers(0, 1000), st.integers(1, 10))
def test_every_row_keeps_its_features_rules(seed, depth):
    random = np.random.default_rng(seed)
    columns = {
        "free": random.normal(0, 1000, 50),
        "zip": random.normal(size=50),
        "age": random.integers(18, 24, 50),
        "rate": random.uniform(0, 1, 50),
        "count": random.integers(0, 500, 50),
        "flag": random.integers(0, 2, 50) * 0.7,
        "code": random.integers(0, 9, 50),
    }
    rows = np.stack(list(columns.values()), 1).astype(np.float32)
    rules = {"ZIP": "fixed", "age": ["increase-only", "integer"], 3: {"range": [0.2, 0.9], "step": 0.5}}
    mutator = TabularMutator.create(rows, context=Context(features=tuple(columns)), rules=rules)
    recipes = any_lineage(mutator, seed, depth, count=200)
    before, after = rows[recipes.origins], np.stack(rendered(mutator, recipes))
    moved = dict(zip(columns, (after - before).T, strict=True))
    assert not moved["zip"].any() and not moved["flag"].any() and not moved["code"].any()
    assert set(moved["age"]) == {0, 1}
    assert moved["count"].any() and (moved["count"] % 1 == 0).all()
    for name in ("free", "count"):
        assert 0 < np.abs(moved[name]).max() <= 0.1001 * columns[name].std()
    assert (after >= rows.min(0))[:, [0, 2, 4]].all() and (after <= rows.max(0))[:, [0, 2, 4]].all()
    assert (np.minimum(before[:, 3], 0.2) <= after[:, 3]).all() and (after[:, 3] <= np.maximum(before[:, 3], 0.9)).all()


def test_a_rule_for_an_unknown_feature_is_refused():
    with pytest.raises(MutatorError, match="'agee', which is not a feature"):
        TabularMutator.create(np.eye(3, dtype=np.float32), rules={"agee": "fixed"})

"""testRNN's, DeepXplore's, DeepTest's and DeepGauge's criteria, on examples that can be worked by hand."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import fuzzer
from abstraction import CRITERIA, Trace, Tracer, measure_ranges
from abstraction.neurons import SCALED, VALUE
from abstraction.ranges import Ranges
from tests.support import assert_consistent, run

H = Trace(torch.tensor([[[0.5, -0.25], [0.75, -0.5], [-0.25, -0.25], [0.5, 0.5]]]))
F = Trace(torch.tensor([[0.5, 0.9, 0.1, 0.8]])[..., None].expand(1, 4, 2))


def calibrated(name, *training, **options):
    criterion = CRITERIA[name](**options)
    criterion.calibrate(measure_ranges({name: criterion}, ({criterion.signal: each} for each in training))[name])
    return criterion


def reached(criterion, trace):
    return sorted(set(criterion.features(criterion.summarise(trace)).flatten().tolist()) - {-1})


def level(*values):
    return Trace(torch.tensor(values, dtype=torch.float32)[..., None])


def test_the_worked_example_of_boundary_and_stepwise_coverage():
    assert calibrated("bc", F, vmax=0.8).coverage(F) == 2 / 4
    assert calibrated("bc", F, vmax=0.8, vmin=0.2).coverage(F) == 3 / 4
    stepwise = calibrated("sc", H, vsc=0.75)
    assert stepwise.coverage(H) == 3 / 4
    assert stepwise.losses(stepwise.summarise(H), torch.arange(4)).tolist() == [[0, 0.25, 0, -0.75]]


def test_the_worked_example_of_temporal_coverage():
    training = level([0.25] * 4, [0.75] * 4)  # Its mean is 0.5 and its deviation 0.25.
    temporal = calibrated("tc+", training, segments=2)
    assert reached(temporal, H) == [2 * 3 + 1] and temporal.coverage(H) == pytest.approx(1 / 9)  # "cb"
    losses = temporal.losses(temporal.summarise(H), torch.arange(9))[0]
    assert losses.floor().tolist() == [2, 1, 2, 2, 1, 2, 1, 0, 1] and losses[7] == 0
    assert losses[4] < losses[1]  # The first segment is nearer to b than to a.
    assert reached(calibrated("tc-", Trace(-training.states), segments=2), H) == [2 * 3 + 2]


def test_thresholds_come_from_the_training_window():
    training = level([9, 0, 1, 2], [9, 4, 5, 10])
    boundary = calibrated("bc", training, window=(1, 3), tau_min=0.9)
    assert (boundary.upper, boundary.lower, len(boundary.weights)) == (8, pytest.approx(1), 3)
    assert calibrated("bc", training, window=(1, 2), tau=1).upper == 5


def test_a_window_may_count_from_each_input_s_end_and_padding_meets_nothing():
    traces = Trace(level([0, 0, 1, 0], [1, 0, 7, 7], [1, 7, 7, 7]).states, torch.tensor([4, 2, 1]))
    last = calibrated("bc", traces, window=(-2, -1), tau=1)
    assert last.features(last.summarise(traces)).tolist() == [[0, -1], [0, -1], [-1, 1]]
    assert len(calibrated("bc", traces).weights) == 2  # The steps that half of them have.
    assert reached(calibrated("layer_nc", traces), traces[torch.tensor([0, 1])]) == []


@given(st.lists(st.lists(st.integers(-9, 9), min_size=1, max_size=5), min_size=1, max_size=6))
def test_ranges_add_up_over_batches_of_any_length(rows):
    ranges = Ranges.of(level(rows[0]))
    for row in rows[1:]:
        ranges = ranges.merged(Ranges.of(level(row)))
    pooled, values = ranges.pooled(), torch.tensor([value for row in rows for value in row]).double()
    expected = [values.min(), values.max(), values.mean(), values.std(correction=0)]
    torch.testing.assert_close(
        torch.cat([pooled.lowest, pooled.highest, pooled.mean, pooled.deviation]), torch.stack(expected)
    )


def neurons_of(*rows):
    model = nn.Sequential(nn.Linear(4, 4, bias=False))
    nn.init.eye_(model[0].weight)
    return Tracer.of(model, torch.ones(1, 4))(torch.tensor(rows, dtype=torch.float32), "neurons")[1]


def test_the_worked_example_of_neuron_coverage():
    neurons = neurons_of([-1, 0, 1, 3])
    assert neurons.states[0, :, SCALED].tolist() == [0, 0.25, 0.5, 1]
    assert [calibrated("nc", neurons, threshold=t).coverage(neurons) for t in (0.25, 0.75)] == [2 / 4, 1 / 4]
    assert calibrated("nc", neurons).coverage(neurons_of([2, 2, 2, 2])) == 0


def test_deepgauge_s_criteria():
    training, test = neurons_of([0, 0, 0, 0], [10, 10, 10, 10]), neurons_of([-1, 4.9, 10, 11])
    assert reached(calibrated("kmnc", training, k=2), test) == [1 * 2 + 0, 2 * 2 + 1]
    assert reached(calibrated("nbc", training), test) == [3, 4 + 0]
    assert calibrated("snac", training).coverage(test) == 1 / 4
    assert reached(calibrated("tknc", training, k=2), test) == [2, 3]


def test_deeptest_has_a_neuron_for_each_step_and_unit():
    assert reached(calibrated("unrolled_nc", H, threshold=0.75), H) == [0, 2, 6, 7]


@torch.no_grad()
def test_a_neuron_is_a_channel_after_its_normalisation_and_activation():
    torch.manual_seed(0)
    relu = nn.ReLU(inplace=True)
    model = nn.Sequential(nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), relu, nn.Flatten(), nn.Linear(12, 5), relu).eval()
    model.append(nn.Linear(5, 2))
    x = torch.randn(6, 1, 4, 4)
    maps, neurons = model[:3](x), Tracer.of(model, x)(x, "neurons")[1].states
    torch.testing.assert_close(neurons[..., VALUE], torch.cat([maps.mean((2, 3)), model[:6](x), model(x)], 1))
    low, high = maps.amin((1, 2, 3), keepdim=True), maps.amax((1, 2, 3), keepdim=True)
    torch.testing.assert_close(neurons[:, :3, SCALED], ((maps - low) / (high - low)).mean((2, 3)))


def test_any_criteria_guide_and_are_recorded_together(toy, out):
    criteria = dict.fromkeys(CRITERIA) | {"reset": {"like": "bc", "signal": "r"}, "nc": {"threshold": 0.75}}
    status = run(toy, out, 1500, guide=["kmnc", "tc+", "reset", "btcov"], criteria=criteria)
    start = fuzzer.history(out)[0].coverage
    assert set(status.coverage) == {*CRITERIA, "reset"} and all(status.coverage.values())
    assert all(status.coverage[name] > start[name] for name in ("kmnc", "tc+", "btcov"))
    assert fuzzer.resume(out, executions=500).executions == 2000
    assert_consistent(out)


def test_a_cached_profile_never_lends_one_window_s_thresholds_to_another(toy, tmp_path, monkeypatch):
    def coverage(name, window):
        return run(toy, tmp_path / name, 300, strategy="testrnn", criteria={"sc": {"window": window}}).coverage

    coverage("first", [0, 3])
    cached = coverage("second", [4, 7])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    assert cached == coverage("third", [4, 7])


@pytest.mark.parametrize(
    ("criteria", "message"),
    [
        ({"bc": {"signal": "o"}}, "no signal 'o'"),
        ({"bc": {"tau": 2}}, "'tau' is 2"),
        ({"snac": {"k": 2}}, "'k' is 2"),
        ({"sc": {"window": [5, 2]}}, r"A window is \[first, last\]"),
        ({"sc": {"window": [50, 60]}}, "Move its 'window'"),
        ({"tc+": {"segments": 15}}, "Lower one"),
    ],
)
def test_wrong_options_are_refused(toy, out, criteria, message):
    with pytest.raises(fuzzer.UserError, match=message):
        run(toy, out, criteria=criteria)
    assert not out.exists()

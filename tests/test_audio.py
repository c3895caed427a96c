import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fuzzer.oracles.transcripts import TranscriptOracle, word_error_rate
from mutators import Context
from mutators.audio import AudioMutator
from mutators.audio.mutator import DIALS
from tests.support import any_lineage, lineage, rendered

RATE = 16_000


def tone(hertz, seconds=0.5, level=8000):
    return np.rint(level * np.sin(2 * np.pi * hertz * np.arange(int(seconds * RATE)) / RATE)).astype(np.int16)


def mutants(original, operator, count=12, context=None, **options):
    context = context or Context(sample_rate=RATE)
    mutator = AudioMutator.create([original], context=context, operators=[operator], **options)
    recipes = lineage(mutator, 0, 1, count)
    pairs = zip(mutator.describe(recipes), rendered(mutator, recipes), strict=True)
    found = [(described[operator], wave.astype(float)) for described, wave in pairs if described]
    assert len(found) > count / 2
    return found


def pitch_of(wave):
    return np.abs(np.fft.rfft(wave * np.hanning(len(wave)), 16 * RATE)).argmax() / 16


def decibels(wave, reference):
    return 10 * np.log10(np.mean(np.square(wave, dtype=float)) / np.mean(np.square(reference, dtype=float)))


def test_speed_is_a_clean_resampling():
    for speed, wave in mutants(tone(3000), "speed"):
        assert len(wave) == pytest.approx(8000 / speed, abs=5)
        ideal = 8000 * np.sin(2 * np.pi * 3000 * (8000 / len(wave)) * np.arange(len(wave)) / RATE)
        assert decibels((wave - ideal)[100:-100], ideal) < -35


def test_pitch_keeps_the_length_and_the_loudness():
    for semitones, wave in mutants(tone(440), "pitch"):
        assert len(wave) == 8000 and abs(decibels(wave, tone(440))) < 0.3
        assert pitch_of(wave) == pytest.approx(440 * 2 ** (semitones / 12), abs=1)


def test_volume_never_clips():
    for level in (8000, 30_000):
        for gain, wave in mutants(tone(440, level=level), "volume"):
            np.testing.assert_allclose(wave, tone(440, level=level) * 10 ** (gain / 20), atol=5)


@pytest.mark.parametrize(("operator", "hertz", "order"), [("low_pass", 5000, 4), ("high_pass", 150, -2)])
def test_filters_have_butterworth_s_response(operator, hertz, order):
    for cutoff, wave in mutants(tone(hertz), operator):
        expected = -10 * np.log10(1 + (hertz / cutoff) ** (2 * order))
        assert decibels(wave[1000:-1000], tone(hertz)) == pytest.approx(expected, abs=0.2)


def test_noise_has_the_stated_ratio():
    for ratio, wave in mutants(tone(440), "noise"):
        assert 25 <= ratio <= 40 and decibels(tone(440), wave - tone(440)) == pytest.approx(ratio, abs=0.05)


def test_the_user_s_noise_clips_are_mixed_in():
    context = Context(sample_rate=RATE, read=lambda name: [tone(2000, 0.1, 300)])
    for ratio, wave in mutants(tone(440), "noise", context=context, noise_clips="hum"):
        assert pitch_of(wave - tone(440)) == pytest.approx(2000, abs=1)
        assert decibels(tone(440), wave - tone(440)) == pytest.approx(ratio, abs=0.05)


def test_a_shift_cuts_nothing_off():
    for seconds, wave in mutants(tone(440), "shift"):
        delay = round(seconds * RATE)
        assert not wave[:delay].any()
        np.testing.assert_allclose(wave[delay:], tone(440), atol=3)


def test_echoes_follow_the_sound_at_the_stated_level():
    click = np.zeros(8000, np.int16)
    click[1000] = 30_000
    for wet, wave in mutants(click, "reverb"):
        assert np.abs(wave[:1000]).max() <= 1
        assert np.linalg.norm(wave[1001:]) / wave[1000] == pytest.approx(wet, abs=0.005)


@given(
    st.lists(st.integers(1, 6000), min_size=1, max_size=4),
    st.sampled_from([4000, 8000, 44_100]),
    st.sampled_from([None, "deepstellar"]),
    st.integers(1, 15),
)
def test_every_mutant_is_within_budget_whatever_its_batch(lengths, rate, paper, depth):
    originals = [np.random.default_rng(n).integers(-9000, 9000, n, dtype=np.int16) * (n % 7 > 0) for n in lengths]
    mutator = AudioMutator.create(originals, paper=paper, context=Context(sample_rate=rate))
    recipes = any_lineage(mutator, depth, depth, count=8)
    assert paper or (recipes.parameters[:, :DIALS].abs().sum(1) <= 1 + 1e-5).all()
    limits = {"speed": (0.9, 1.1), "volume": (-6, 6), "noise": (25, 40), "high_pass": (50, 300)}
    limits |= {"low_pass": (min(3000, 0.375 * rate), min(7000, rate / 2))}
    limits |= {} if paper else {"pitch": (-1, 1), "shift": (0, 0.05), "reverb": (0, 0.3)}
    for row, (wave, described) in enumerate(zip(rendered(mutator, recipes), mutator.describe(recipes), strict=True)):
        original = originals[recipes.origins[row]]
        assert all(limits[name][0] <= value <= limits[name][1] for name, value in described.items())
        assert wave.dtype == np.int16 and len(original) / 1.1 - 1 <= len(wave) <= len(original) / 0.9 + 0.05 * rate + 1
        assert np.linalg.norm(wave * 1.0) <= 3 * np.linalg.norm(original * 1.0)
        alone = mutator.render(recipes[row : row + 1]).items()[0]
        assert np.abs(wave * 1.0 - alone).max() <= 0.005 * 9000


@given(st.lists(st.sampled_from([3, 50, 190, 900, 6000]), min_size=1, max_size=9), st.integers(0, 4))
def test_a_batch_is_padded_modestly_and_with_silence(lengths, depth):
    originals = [np.full(length, 9000, np.int16) for length in lengths]
    mutator = AudioMutator.create(originals, context=Context(sample_rate=8000))
    recipes = any_lineage(mutator, depth, depth, count=24)
    for rows in mutator.groups(recipes):
        own, batch = np.take(lengths, recipes.origins[rows].numpy()), mutator.render(recipes[rows])
        assert own.max() <= 4 * own.mean()
        assert not any(wave[length:].any() for wave, length in zip(batch.values, batch.lengths, strict=True))


def test_an_empty_recipe_is_its_original():
    originals = [tone(440), tone(300, 0.3)]
    mutator = AudioMutator.create(originals, context=Context(sample_rate=RATE))
    assert all(map(np.array_equal, rendered(mutator, mutator.unchanged(torch.arange(2))), originals))


@pytest.mark.parametrize(
    ("reference", "transcript", "rate"),
    [
        ("IT'S WELL-KNOWN, ISN'T IT?", "its well known isn\u2019t it", 0),
        ("one two three four", "one too three", 0.5),
        ("one", "one two three", 2),
        ("", "word", 1),
    ],
)
def test_word_error_rate(reference, transcript, rate):
    assert word_error_rate(reference, transcript) == rate


def test_each_wrong_transcript_beyond_the_tolerance_is_a_fault():
    oracle = TranscriptOracle(["a b c d"], ["A B C D"], 0.25, torch.device("cpu"))
    verdict = oracle.verdict(["a b c x", "a b y x", "A b, y x.", "z b y x"], torch.zeros(4, dtype=torch.int64))
    assert verdict.failed.tolist() == [False, True, True, True]
    assert verdict.outcome[1] == verdict.outcome[2] != verdict.outcome[3]

"""Audio: DeepStellar's speed, volume, filters and noise, and also pitch, time shift and reverberation."""

from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn.functional import pad

from mutators.audio.acoustics import ROOM_SECONDS, Acoustics
from mutators.audio.playback import Player
from mutators.batch import Batch, Items
from mutators.dials import AroundOne, AroundZero, Dials, Manner, Range
from mutators.mutator import Context, Description, MutationOptions, Mutator, MutatorError, Part, split_by_key
from mutators.noise import NoiseBank
from mutators.recipes import Recipes, rows_at_once, rows_where, uniform

# A recipe's columns. All but the last two are also the operators' numbers.
SPEED, VOLUME, LOW_PASS, HIGH_PASS, NOISE, PITCH, SHIFT, REVERB, NOISE_DRAW, ROOM = range(10)
DIALS = NOISE_DRAW

_LOUDEST = 32767
_PITCH_STEPS = 2
_LENGTH_STEP_SECONDS = 0.01
_MOST_NOISE_SAMPLES = 2**23
_MOST_PADDED = 4


_LowPass = Annotated[float, Field(ge=100)]


class AudioOptions(MutationOptions):
    combine: bool = True
    """Whether the operators share one budget. Otherwise each may use its whole range."""
    speed: AroundOne = (0.9, 1.1)
    volume: AroundZero = (-6, 6)
    """In dB."""
    low_pass: tuple[_LowPass, _LowPass] = (3000, 7000)
    """In Hz, as is `high_pass`."""
    high_pass: tuple[PositiveFloat, PositiveFloat] = (50, 300)
    noise: tuple[float, float] = (25, 40)
    """The signal-to-noise ratio, in dB."""
    noise_clips: str | None = None
    """Recordings to mix in, in place of white noise."""
    pitch: AroundZero = (-1, 1)
    """In semitones."""
    shift: Annotated[float, Field(ge=0, le=10)] = 0.05
    """The longest silence put in front, in seconds."""
    reverb: Annotated[float, Field(ge=0, le=1)] = 0.3
    """The echoes' largest amplitude, relative to the direct sound."""
    keep_length: bool = False
    """For a model that takes one length only: mutants are cut, or filled with silence, to their original's."""


class _Timing(NamedTuple):
    lengths: Tensor
    speeds: Tensor
    delays: Tensor


class AudioMutator(Mutator):
    """For int16 mono originals of any lengths."""

    medium = "audio"
    Options = AudioOptions
    options: AudioOptions
    width = ROOM + 1

    @classmethod
    def defaults(cls, originals: Items, paper: str | None) -> dict[str, Any]:
        return {} if paper is None else {"combine": False, "pitch": (0, 0), "shift": 0, "reverb": 0}

    @classmethod
    def for_fixed_size(cls) -> dict[str, Any]:
        # Slowing down or shifting would cut off the end, and that may be part of a word.
        return {"keep_length": True, "speed": (1, 1.1), "shift": 0}

    @classmethod
    def gather(cls, originals: Items, options: AudioOptions, context: Context) -> dict[str, Any]:
        if context.sample_rate is None:
            raise MutatorError("Audio needs a sample rate. Add it, as 'sample_rate: 16000'.")
        if max(options.high_pass) >= context.sample_rate / 2:
            raise MutatorError(
                f"'high_pass' is in Hz, and must stay below {context.sample_rate / 2:g} at this sample rate."
            )
        if options.noise_clips is None:
            return {"sample_rate": context.sample_rate}
        if context.read is None:
            raise MutatorError("'noise_clips' needs a context that can read them.")
        clips = [np.asarray(clip, np.float32) for clip in context.read(options.noise_clips) if np.any(clip)]
        if not clips:
            raise MutatorError(f"The noise clips in {options.noise_clips} are silent. Give others.")
        # Equally loud, so that each one's share of the mix is the same.
        parts = [clip[: _MOST_NOISE_SAMPLES // len(clips)] / np.sqrt(np.square(clip).mean()) for clip in clips]
        return {"sample_rate": context.sample_rate, "noise": np.concatenate(parts).astype("<f2").tobytes()}

    def __init__(self, originals: Items, options: AudioOptions, device: torch.device, material: Any) -> None:
        super().__init__(originals, options, device, material)
        self._sample_rate = rate = material["sample_rate"]
        # The mild end of a filter or of noise is where its dial starts.
        mildest = min(max(options.low_pass), 0.475 * rate)
        ranges = {
            "speed": Range(options.speed[0], 1, options.speed[1]),
            "volume": Range(options.volume[0], 0, options.volume[1]),
            "low_pass": Range(mildest, mildest, min(*options.low_pass, 0.375 * rate)),
            "high_pass": Range(min(options.high_pass), min(options.high_pass), max(options.high_pass)),
            "noise": Range(max(options.noise), max(options.noise), min(options.noise)),
            "pitch": Range(options.pitch[0], 0, options.pitch[1]),
            "shift": Range(0, 0, options.shift),
            "reverb": Range(0, 0, options.reverb),
        }
        # These ranges are barely audible even at their ends, where a margin that is about linear is least.
        self._dials = Dials(ranges, device, options.combine, push_reach=1.4)
        self.operators = self._dials.movable | dict.fromkeys(("low_pass", "high_pass", "noise"), 1.0)

        lengths = [len(wave) for wave in originals]
        longest = _in_words(int(max(lengths) / options.speed[0] + options.shift * rate) + 2)
        self._reel = pad(torch.from_numpy(np.concatenate(list(originals))), (0, longest)).to(device)
        self._lengths = torch.tensor(lengths, device=device)
        self._starts = self._lengths.cumsum(0) - self._lengths
        waves = list(self._reel[:-longest].split(lengths))
        self._headroom = _LOUDEST / torch.stack([wave.float().abs().max() for wave in waves]).clamp_(1, _LOUDEST)
        self._player, self._acoustics = Player(waves, rate), Acoustics(rate, device)
        self._white = NoiseBank(longest, device)
        self._clips: Tensor | None = None
        if "noise" in material:
            clips = np.frombuffer(material["noise"], "<f2")
            self._clip_samples = len(clips)
            self._clips = torch.from_numpy(np.resize(clips, len(clips) + longest)).to(device, torch.float32)

    def apply(
        self, recipes: Recipes, operators: Tensor, generator: torch.Generator, manner: Manner = "apply"
    ) -> Recipes:
        before = recipes.parameters
        shares = self._dials.turn(before[:, :DIALS], operators, generator, manner)
        # Pitch has a few fixed steps, because each is worked out once per original. Only a fresh one rounds up.
        pitch, is_fresh = shares[:, PITCH].abs() * _PITCH_STEPS, operators == PITCH
        pitch = torch.where(is_fresh, pitch.ceil(), pitch.floor()) / _PITCH_STEPS * shares[:, PITCH].sign()
        Dials.snap(shares, PITCH, pitch, is_fresh & self.options.combine)
        if manner == "refine":
            return Recipes(recipes.origins, torch.cat([shares, before[:, DIALS:]], 1))
        draws = torch.where(operators == NOISE, NoiseBank.draw(generator, len(recipes)), before[:, NOISE_DRAW])
        rooms = (uniform(generator, len(recipes)) * len(ROOM_SECONDS)).floor_()
        rooms = torch.where(operators == REVERB, rooms, before[:, ROOM])
        return Recipes(recipes.origins, torch.cat([shares, draws[:, None], rooms[:, None]], 1))

    def refine(self, recipes: Recipes, operators: Tensor, generator: torch.Generator) -> Recipes:
        return self.apply(recipes, operators, generator, "refine")

    def push(self, recipes: Recipes, operators: Tensor, generator: torch.Generator) -> Recipes:
        return self.apply(recipes, operators, generator, "push")

    def borrow(self, recipes: Recipes, donors: Recipes, generator: torch.Generator) -> Recipes:
        """The donor's settings, slightly changed: what misleads a model on one clip often does on others."""
        borrowed = Recipes(recipes.origins, donors.parameters)
        return self.refine(borrowed, self.draw_operators(borrowed, generator), generator)

    def _timing(self, origins: Tensor, settings: Tensor) -> _Timing:
        """Speed and shift, eased off until the length is a whole step.

        A model that takes no lengths must be given equally long clips together; this way, many mutants are.
        """
        own = self._lengths.index_select(0, origins).double()
        stretch, delay = own / settings[:, SPEED] - own, settings[:, SHIFT].double() * self._sample_rate
        change, step = stretch + delay, max(round(_LENGTH_STEP_SECONDS * self._sample_rate), 1)
        longer, shorter = ((own + change) / step).floor() * step, ((own + change) / step).ceil() * step
        lengths = torch.where(change > 0, longer.clamp(min=own), shorter.clamp(max=own))
        if self.options.keep_length:
            return _Timing(own.long(), settings[:, SPEED].double(), delay)
        eased = torch.where(change == 0, 0, (lengths - own) / change)
        return _Timing(lengths.long(), own / (own + eased * stretch), eased * delay)

    def parts(self) -> list[Part]:
        return [Part([dial], dial != PITCH) for dial in range(DIALS)]

    def groups(self, recipes: Recipes) -> list[Tensor]:
        """Where a long clip would pad all the others, each group is within a factor of four in length."""
        lengths = self._lengths.index_select(0, recipes.origins)
        order = lengths.argsort(stable=True)
        if lengths.max() * len(lengths) <= _MOST_PADDED * lengths.sum():
            return [order]
        return [order[rows] for rows in split_by_key((lengths[order] / lengths.min()).log2().long() // 2)]

    def render(self, recipes: Recipes) -> Batch:
        settings = self._dials.settings(recipes.parameters[:, :DIALS])
        timing = self._timing(recipes.origins, settings)
        lengths = timing.lengths.cpu()
        longest = int(lengths.max())
        mutants = torch.zeros(len(recipes), _in_words(longest), dtype=torch.int16, device=self.device)
        # Rows that need the same stages are rendered together.
        is_moved = (timing.speeds != 1) | (timing.delays != 0) | (settings[:, PITCH] != 0)
        is_filtered = recipes.parameters[:, [LOW_PASS, HIGH_PASS, REVERB]].any(1)
        order = timing.lengths.argsort(descending=True, stable=True)
        for places in split_by_key((4 * (settings[:, REVERB] > 0) + 2 * is_filtered + is_moved)[order]):
            alike = order[places]
            stages = bool(is_moved[alike[0]]), bool(is_filtered[alike[0]])
            while len(alike):
                step = rows_at_once(int(timing.lengths[alike[0]]), self.device)
                rows, alike = alike[:step], alike[step:]
                part = self._render(recipes[rows], settings[rows], _Timing(*(v[rows] for v in timing)), *stages)
                words = part.view(torch.int64)
                mutants.view(torch.int64)[:, : words.shape[1]].index_copy_(0, rows, words)
        return Batch(mutants[:, :longest], lengths)

    def _render(self, recipes: Recipes, settings: Tensor, timing: _Timing, is_moved: bool, is_filtered: bool) -> Tensor:
        origins, shares = recipes.origins, recipes.parameters
        shortest, length = int(timing.lengths.min()), _in_words(int(timing.lengths.max()))
        inside = (timing.lengths[:, None] - shortest).float() - torch.arange(length - shortest, device=self.device)
        inside.clamp_(0, 1)

        def cut(waves: Tensor) -> Tensor:
            waves[:, shortest:].mul_(inside)
            return waves

        if is_moved:
            waves = self._player.play(origins, settings[:, PITCH], timing.speeds, timing.delays, length)
        else:
            waves = self._reel.unfold(0, length, 1).index_select(0, self._starts[origins]).float()
        if is_filtered:
            low_pass = settings[:, LOW_PASS].masked_fill(shares[:, LOW_PASS] == 0, torch.inf)
            high_pass = settings[:, HIGH_PASS] * shares[:, HIGH_PASS].sign()
            waves = self._acoustics.apply(cut(waves), low_pass, high_pass, settings[:, REVERB], shares[:, ROOM].long())
        cut(waves)
        if len(rows_where(shares[:, NOISE])):
            noise = cut(self._noise(shares[:, NOISE_DRAW], length))
            level = 10 ** (-settings[:, NOISE] / 20) * shares[:, NOISE].sign()
            waves.addcmul_(noise, (level * waves.norm(dim=1) / noise.norm(dim=1).clamp_(min=1e-6))[:, None])
        return (waves * self._gains(origins, settings)[:, None]).round_().clamp_(-_LOUDEST - 1, _LOUDEST).short()

    def _noise(self, draws: Tensor, length: int) -> Tensor:
        if self._clips is None:
            return self._white.normal(draws, length)
        starts = (draws.double() / NoiseBank.DRAWS * self._clip_samples).long()
        return self._clips.unfold(0, length, 1).index_select(0, starts)

    def _gains(self, origins: Tensor, settings: Tensor) -> Tensor:
        """No louder than the clip's peak allows: clipping is a distortion, not a change of volume."""
        return torch.minimum(10 ** (settings[:, VOLUME] / 20), self._headroom.index_select(0, origins))

    def distance(self, recipes: Recipes) -> Tensor:
        return recipes.parameters[:, :DIALS].abs().sum(1)

    def describe(self, recipes: Recipes) -> list[Description]:
        shares = recipes.parameters[:, :DIALS]
        settings, is_used = self._dials.settings(shares), shares != 0
        timing = self._timing(recipes.origins, settings)
        settings[:, SPEED], settings[:, SHIFT] = timing.speeds, timing.delays / self._sample_rate
        settings[:, VOLUME] = 20 * self._gains(recipes.origins, settings).log10()
        is_used[:, SPEED] &= timing.speeds != 1
        is_used[:, [VOLUME, SHIFT]] &= settings[:, [VOLUME, SHIFT]] != 0
        return self._dials.describe(is_used, settings)


def _in_words(samples: int) -> int:
    """Rounded up to whole 64-bit words. Rows are copied value by value, which is quicker with fewer values."""
    return -(-samples // 4) * 4

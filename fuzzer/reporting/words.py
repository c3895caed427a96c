"""Recipes and answers, as a person would say them."""

from typing import Any

from fuzzer.store.records import Answer

_PHRASES = {
    "translate": "translate {:.2g} pixels",
    "scale": "scale by {:.3g}",
    "shear": "shear by {:.2g}",
    "rotate": "rotate {:.3g} degrees",
    "contrast": "contrast times {:.3g}",
    "brightness": "brightness {:+.2g}",
    "blur": "blur ({})",
    "jpeg": "JPEG at quality {}",
    "gaussian_noise": "noise of deviation {:.2g}",
    "speckle": "speckle of deviation {:.2g}",
    "salt_and_pepper": "{} grains of salt and pepper",
    "pixels": "{} pixels changed",
    "speed": "speed times {:.3g}",
    "volume": "volume {:+.2g} dB",
    "low_pass": "low-pass at {:.0f} Hz",
    "high_pass": "high-pass at {:.0f} Hz",
    "noise": "noise {:.0f} dB below the signal",
    "pitch": "pitch {:+.2g} semitones",
    "shift": "{:.2g} s of silence in front",
    "reverb": "echoes at {:.2g}",
    "respell": "another spelling of the molecule",
}
_MOST_LISTED = 6


def recipe_in_words(recipe: dict[str, Any]) -> str:
    return ", ".join(_step(name, setting) for name, setting in recipe.items()) or "no change"


def operator_in_words(name: str) -> str:
    return name.replace("_", " ")


def answer_in_words(answer: Answer, classes: list[str] | None) -> str:
    if isinstance(answer, list):
        return _listed([answer_in_words(part, classes) for part in answer])
    if isinstance(answer, int) and classes and 0 <= answer < len(classes):
        return classes[answer]
    return f"{answer:.4g}" if isinstance(answer, float) else "nothing" if answer is None else str(answer)


def _step(name: str, setting: Any) -> str:
    match setting:
        case [{"from": _, "to": _}, *_]:
            return _listed(
                [f"{name} \u201c{edit['from'].strip()}\u201d to \u201c{edit['to']}\u201d" for edit in setting]
            )
        case {"values": count, "largest": largest}:
            return f"{operator_in_words(name)} on {count:,} values, by up to {largest} levels"
        case dict() if name == "shift":
            return _listed([f"{feature} {amount:+,.4g}" for feature, amount in setting.items()])
        case 1 if name == "pixels":
            return "1 pixel changed"
    # A user's own operator may have a built-in one's name, and another sort of setting.
    if name in _PHRASES and (isinstance(setting, int | float) or "{:" not in _PHRASES[name]):
        return _PHRASES[name].format(setting)
    return f"{operator_in_words(name)} {setting}"


def _listed(parts: list[str]) -> str:
    return ", ".join(parts[:_MOST_LISTED]) + f" and {len(parts) - _MOST_LISTED} more" * (len(parts) > _MOST_LISTED)

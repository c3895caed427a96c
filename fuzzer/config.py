"""`campaign.yaml`: its keys, and what is said of wrong ones."""

import re
import reprlib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, ValidationError, model_validator

from fuzzer.config_file import read_settings
from fuzzer.errors import UserError

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_Model = TypeVar("_Model", bound=BaseModel)


def _to_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.replace(" ", "").lower()
    if re.fullmatch(r"(\d+(\.\d+)?[dhms])+|\d+(\.\d+)?", text) is None:
        raise ValueError("must be a duration such as 90s, 5m or 1h30m")
    return sum(float(amount) * _SECONDS.get(unit, 1) for amount, unit in re.findall(r"([\d.]+)([dhms]?)", text))


def _to_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def criterion_name(name: Any) -> str:
    """Case matters only in `file.py:name`."""
    return name if ":" in str(name) else str(name).lower()


Duration = Annotated[float, BeforeValidator(_to_seconds), Field(gt=0)]
CriterionName = Annotated[str, BeforeValidator(criterion_name)]
_Share = Annotated[float, Field(gt=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: Any) -> Any:
        """A key with nothing after it, as when all below it is commented out, is as good as absent."""
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None or key not in cls.model_fields}


class GridOptions(Section):
    components: PositiveInt = 3
    partitions: PositiveInt = 10


class Columns(Section):
    """Names of CSV columns, where they are not the usual ones."""

    input: str | None = None
    label: str | None = None
    ignore: list[str] = []


class Ship(Section):
    """Changes to the files that other machines are sent."""

    include: Annotated[list[str], BeforeValidator(_to_list)] = []
    exclude: Annotated[list[str], BeforeValidator(_to_list)] = []


class Goals(Section):
    """Reasons to stop before the budget is spent."""

    faults: PositiveInt | None = None
    coverage: _Share | dict[CriterionName, _Share] | None = None
    plateau: Duration | None = None


class Limits(Section):
    """The part of the configuration that `resume` may change."""

    executions: PositiveInt | None = None
    time: Duration | None = None
    until: Goals = Goals()
    workers: Annotated[int, Field(ge=0)] | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    gpus_per_worker: _Share | None = None
    timeout: Duration | None = None
    batch_size: PositiveInt | None = None

    def own_device(self, is_driver_only: bool) -> str:
        """A cluster's head node may have no GPU, although its workers must."""
        return "auto" if is_driver_only and self.device == "cuda" else self.device


class Config(Limits):
    """Every key is described in docs/configuration.md."""

    model: str
    weights: str | None = None
    peers: Annotated[list[str], BeforeValidator(_to_list)] = []
    kind: str
    seeds: str
    train: str | None = None
    preprocess: str | None = None
    postprocess: str | None = None
    reset: str | None = None
    layer: str | None = None

    columns: Columns = Columns()
    classes: list[str] | None = None
    channels: Literal[1, 3] | None = None
    size: tuple[PositiveInt, PositiveInt] | None = None
    frames: PositiveInt = 16
    sample_rate: Annotated[int, Field(ge=1000)] | None = None

    strategy: str = "auto"
    guide: Annotated[list[CriterionName], Field(min_length=1), BeforeValidator(_to_list)] | None = None
    criteria: dict[CriterionName, dict[str, Any] | None] = {}
    search: dict[str, Any] = {}
    variants: dict[str, dict[str, Any]] = {}
    grid: GridOptions = GridOptions()
    mutation: dict[str, Any] = {}
    oracle: str | None = None
    probabilities: bool | None = None
    tolerance: Annotated[float, Field(ge=0)] | None = None
    keep: PositiveInt | Literal["all"] = 3
    shrink: Annotated[float, Field(ge=0)] = 0.1
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    scouting: bool = True
    ship: Ship = Ship()


def read_config(source: str | Path | Mapping[str, Any], overrides: Mapping[str, Any]) -> tuple[Config, Path]:
    """The configuration under `overrides`, whose keys may be dotted, and the folder that its paths start from."""
    if isinstance(source, Mapping):
        settings, root, where = _plain(source), Path.cwd(), "the configuration"
    else:
        settings, root, where = read_settings(Path(source)), Path(source).absolute().parent, str(source)
    for dotted, value in overrides.items():
        *sections, key = dotted.split(".")
        section = settings
        for name in sections:
            if not isinstance(section.get(name), dict):
                section[name] = {}
            section = section[name]
        section[key] = _plain(value)
    return validate(Config, settings, f"{where} or the options" if overrides else where), root


def _plain(value: Any) -> Any:
    """A deep copy, with paths as text."""
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    return str(value) if isinstance(value, Path) else value


def validate(schema: type[_Model], settings: Mapping[str, Any], where: str) -> _Model:
    try:
        return schema.model_validate(settings)
    except ValidationError as error:
        problems = dict.fromkeys(_problem(schema, detail) for detail in error.errors())
        raise UserError(f"In {where}: {' '.join(problems)}") from None


def _problem(schema: Any, detail: Mapping[str, Any]) -> str:
    key = ".".join(map(str, detail["loc"]))
    if detail["type"] == "missing":
        return f"{key!r} is missing; add it."
    if detail["type"] != "extra_forbidden":
        key = key.partition(".constrained")[0].partition(".literal")[0].partition(".dict[")[0]
        problem = "it must be a list, as in [a, b]" if detail["type"] == "tuple_type" else detail["msg"]
        return f"{key!r} is {reprlib.repr(detail['input'])}: {problem.removeprefix('Value error, ')}."
    for part in detail["loc"][:-1]:
        schema = schema.model_fields[part].annotation if hasattr(schema, "model_fields") else get_args(schema)[-1]
    return f"{key!r} is not a known key. {suggestion(detail['loc'][-1], list(schema.model_fields))}"


def suggestion(name: str, known: list[str]) -> str:
    close = get_close_matches(str(name).lower(), known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(known)}."

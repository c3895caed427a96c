"""Text and SMILES, held as strings."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from numpy.typing import NDArray

from fuzzer.data import limits
from fuzzer.data.media.medium import Medium
from fuzzer.store.records import Form

if TYPE_CHECKING:
    from fuzzer.config import Config
    from mutators import Items


class TextMedium(Medium):
    name = "text"
    column = "text"
    suffixes: ClassVar[tuple[str, ...]] = (".txt",)

    def decode(self, source: Any, config: "Config") -> str:
        if isinstance(source, Path):
            with source.open(encoding="utf-8-sig", newline="") as file:
                source = file.read(limits.CHARACTERS.most + 1)
        return self.from_cell(source)

    def from_cell(self, text: str) -> str:
        limits.CHARACTERS.require(len(text))
        return str.__str__(text)

    def form_of(self, sample: NDArray[Any], config: "Config") -> Form:
        if sample.dtype.kind != "U" or sample.ndim != 1:
            raise ValueError(f"it holds {sample.dtype} {list(sample.shape)}. Give one string for each input")
        return Form(self.name)

    def from_array(self, block: NDArray[Any], form: Form, config: "Config") -> "Items":
        return [self.from_cell(text) for text in block.tolist()]

    def write(self, item: Any, stem: Path, form: Form) -> dict[str, Any]:
        return {self.column: item}

    def read_back(self, columns: dict[str, Any], folder: Path, form: Form, original: Any) -> Any:
        return columns[self.column]


class SmilesMedium(TextMedium):
    name = "smiles"
    column = "smiles"
    suffixes = (".smi", ".txt")

    def from_cell(self, text: str) -> str:
        # What follows white space is the molecule's name.
        return next(iter(super().from_cell(text).split()), "")

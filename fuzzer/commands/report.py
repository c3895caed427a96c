"""Writes a campaign up as one HTML file that needs no network."""

from pathlib import Path

from msgspec import Struct

from fuzzer.errors import UserError
from fuzzer.reporting.page import render
from fuzzer.writing import write_whole


class Report(Struct):
    path: str
    faults: int
    shown: int


def report(campaign: str | Path, *, out: str | Path | None = None, address: str | None = None) -> Report:
    """Writes `out`; by default `report.html` in the campaign's folder or, with `address`, in the working directory.

    It may run while the campaign does, and runs none of the model's code.
    """
    path = Path(out) if out is not None else Path("" if address else campaign) / "report.html"
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"A report is an HTML file, so it cannot be {path}. Give --out a name such as report.html.")
    if address is None:
        page = render(Path(campaign))
    else:
        from fuzzer.cluster.remote import head_node

        with head_node(address) as head:
            page = head.call(render, campaign)
    write_whole(path, page.html.encode(errors="replace"))
    return Report(str(path), page.faults, page.shown)

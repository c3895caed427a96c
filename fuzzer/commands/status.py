"""A campaign's figures, also while it runs."""

from pathlib import Path

from fuzzer.store import lock
from fuzzer.store.campaign import present_campaign
from fuzzer.store.records import Figures, Status


def status(campaign: str | Path, *, address: str | None = None) -> Status:
    """The figures as of the last commit. With `address`, the campaign is on that cluster's head node."""
    if address is not None:
        from fuzzer.cluster.remote import head_node

        with head_node(address) as head:
            return head.call(status, campaign)
    folder = Path(campaign)
    with present_campaign(folder) as reader:
        figures = reader.status()
        figures.state = "running" if lock.is_held(folder) else "finished" if figures.is_spent else "stopped"
    return figures


def history(campaign: str | Path) -> list[Figures]:
    """The figures over time, from the originals alone to the last commit."""
    with present_campaign(Path(campaign)) as reader:
        return reader.figures_over_time()

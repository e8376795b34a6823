"""The program: which pockets exist and where they may be spent."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Program:
    version: int
    pockets: tuple[str, ...]
    mcc_pockets: dict[str, tuple[str, ...]]
    fallback_pocket: str

    def pockets_for(self, mcc: str) -> tuple[str, ...]:
        """In the order that a purchase draws on them."""
        return (*self.mcc_pockets.get(mcc, ()), self.fallback_pocket)

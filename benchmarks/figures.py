"""One measured figure, and how a list of them is printed."""

from collections.abc import Iterable
from typing import NamedTuple


class Figure(NamedTuple):
    """Lower is better. `must` and `aim` are upper bounds, in the figure's own unit."""

    work: str
    peer: str
    value: float
    unit: str
    must: float | None
    aim: float | None
    detail: str

    @property
    def missed(self) -> bool:
        return self.must is not None and self.value > self.must

    @property
    def verdict(self) -> str:
        if self.missed:
            return "MISSED"
        if self.aim is not None and self.value <= self.aim:
            return "aim reached"
        return "" if self.must is None else "within the limit"


def show(figures: Iterable[Figure]) -> None:
    for figure in figures:
        unit = figure.unit if figure.unit == "x" else f" {figure.unit}".rstrip()
        bounds = {"must": figure.must, "aim": figure.aim}
        targets = ", ".join(f"{name} {bound:g}{unit}" for name, bound in bounds.items() if bound is not None)
        print(figure.work + (f", against {figure.peer}" if figure.peer else ""))
        print(f"  {figure.value:,.2f}{unit}" + (f" ({targets}) {figure.verdict}".rstrip() if targets else ""))
        print(f"  {figure.detail}", flush=True)

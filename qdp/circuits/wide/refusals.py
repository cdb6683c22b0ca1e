"""Saying why a circuit is too entangled to run."""

from collections.abc import Hashable, Sequence

from qdp.backends import MAX_QUBITS
from qdp.circuits.readings import MAX_MIXED_WIRES
from qdp.circuits.starts import Start
from qdp.circuits.structure import Matrix, PauliWord
from qdp.circuits.wide.cones import MAX_LOADED_WIRES, with_loads
from qdp.circuits.wide.graph import wires_in
from qdp.circuits.wide.routes import fewest_live
from qdp.circuits.wide.steps import MAX_CONTROLS, Step

_NAMED = 4


class NoRouteError(Exception):
    """Nothing gives the means of these words after these steps."""

    def __init__(self, steps: list[Step], words: Sequence[PauliWord]) -> None:
        self._steps, self._measured = steps, {wire for word in words for wire, _ in word}

    def message(self, labels: Sequence[Hashable]) -> str:
        """`labels` has the front end's name for each wire of the steps."""

        def named(wires: Sequence[int]) -> str:
            *first, last = [repr(labels[wire]) for wire in wires[:_NAMED]]
            if len(wires) > _NAMED:
                first, last = [*first, last], f"{len(wires) - _NAMED} more"
            return f"wires {', '.join(first)} and {last}" if first else f"wire {last}"

        is_mixed = not all(step.is_pure for step in self._steps)
        limit = f"{MAX_MIXED_WIRES} with noise" if is_mixed else MAX_QUBITS
        opening = (
            f"the result depends on {len(wires_in(self._steps))} wires, but the limit for running "
            f"them all at once is {limit}."
        )
        steps = with_loads(self._steps, self._measured).steps
        if obstacle := next((step for step in steps if not step.has_maps), None):
            return f"{opening} Nor can they take turns, {_why_not(obstacle, named(obstacle.wires))}"
        live = fewest_live(steps)[1].slots
        opening += (
            f" If each wire were dropped once it is finished, {live} would still be live together, "
            f"and the limit for that is {MAX_MIXED_WIRES}."
        )
        gates = [step for step in steps if not step.opens]
        longest = max(gates, key=_span)
        near = [step for step in steps if step.opens or _span(step) <= max(1, _span(longest) // 2)]
        if len(near) < len(steps) and (fewer := fewest_live(near)[1].slots) < live:
            return (
                f"{opening} Gates that join distant wires keep them so, such as the one on "
                f"{named(sorted(longest.wires))}. Without those, {fewer} would be live. Leave them "
                "out, as by making a ring a chain, or use fewer layers."
            )
        return (
            f"{opening} The circuit's depth keeps them so: each layer of gates between neighbours "
            "holds more wires. Use fewer layers."
        )


def _span(step: Step) -> int:
    return max(step.wires) - min(step.wires)


def _why_not(step: Step, wires: str) -> str:
    if type(step.node) is Start:
        return (
            f"because of the amplitude embedding that hands on {wires}. Use embeddings of up to "
            f"{MAX_LOADED_WIRES} wires, such as one for each patch of an image."
        )
    if type(step.node) is not Matrix and len(step.node.controls) > MAX_CONTROLS:
        return f"because the gate on {wires} has over {MAX_CONTROLS} controls. Decompose it."
    return (
        f"because the operation on {wires} is known only by its matrix. Write it as named gates, "
        "or as matrices on one or two wires."
    )

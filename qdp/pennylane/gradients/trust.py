"""Which of PennyLane's decompositions have the right gradient.

Some find their angles from the values, with an arccos or by leaving out the gates whose angle is
zero. Their results are right, but their gradients are not. So a decomposition is differentiated
only if it is listed here, and tests/test_right_gradients.py checks each entry.
"""

from typing import Any

import pennylane as qml
from pennylane.ops import ChangeOpBasis, Prod
from pennylane.templates.core import SubroutineOp
from pennylane.templates.subroutines.time_evolution.trotter import TrotterizedQfunc

from qdp.pennylane.parameters import arrays_in

TRUSTED = frozenset(
    {ChangeOpBasis, Prod, SubroutineOp, TrotterizedQfunc}
    | {
        getattr(qml, name)
        for name in """
        AllSinglesDoubles AmplitudeAmplification AmplitudeEmbedding AngleEmbedding
        ApproxTimeEvolution ArbitraryStatePreparation ArbitraryUnitary BasicEntanglerLayers
        BasisEmbedding BasisState CommutingEvolution ControlledSequence FermionicDoubleExcitation
        FermionicSingleExcitation GQSP GateFabric IQPEmbedding
        MERA MPS OrbitalRotation PCPhase ParticleConservingU1
        ParticleConservingU2 PrepSelPrep QAOAEmbedding QDrift QSVT QuantumPhaseEstimation
        Qubitization RandomLayers Reflection Select SimplifiedTwoDesign StatePrep
        StronglyEntanglingLayers Superposition TTN TrotterProduct UCCSD kUpCCGSD
        """.split()
    }
    | {qml.templates.TwoLocalSwapNetwork}
)


def is_pennylanes(op: Any) -> bool:
    return bool(type(op).__module__.startswith("pennylane."))


def is_trusted(op: Any) -> bool:
    """An operation from outside PennyLane is trusted, since its decomposition defines it."""
    return type(op) in TRUSTED or not is_pennylanes(op) or not arrays_in(op)

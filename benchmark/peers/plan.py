"""Which contenders meet on which problems, and the ratios that qdp should reach."""

from collections.abc import Sequence

from peers.contenders import (
    DEFAULT,
    DEFAULT_GPU,
    DEFAULT_JAX,
    DEVICE_ADJOINT,
    DEVICE_ONLY,
    DEVICE_SHIFT,
    DM_CIRCUIT,
    DM_CIRCUIT_SEARCHED,
    LIGHTNING,
    LIGHTNING_CLEAN,
    LIGHTNING_GPU,
    LIGHTNING_NUMPY,
    LIGHTNING_QNODE,
    MIXED,
    MIXED_JAX,
    PER_SAMPLE,
    PER_SAMPLE_JAX,
    QDP,
    QDP_GPU,
    QDP_JAX,
    QDP_JAX_VMAP,
    QDP_JIT,
    QDP_MIXED,
    QDP_MIXED_JAX,
    QDP_NUMPY,
    QSIM,
    TENSORCIRCUIT,
    TENSORCIRCUIT_PLAIN,
)
from peers.problem import (
    ANGLE_GATES,
    ANGLES,
    EVERY_WIRE,
    GATES,
    GRADIENT,
    MATRICES,
    NOISY,
    NOISY_ANGLES,
    QCNN,
    REUPLOADING,
    SAMPLED,
    SECOND_ORDER,
    STOCK,
    UNITARIES,
    VALUE,
    Problem,
)
from peers.race import Heat

Shape = tuple[int, int, int]

MAIN_SHAPE = (10, 2, 64)
CPU_TARGETS: dict[Shape, dict[str, float]] = {
    MAIN_SHAPE: {TENSORCIRCUIT: 5, DEFAULT: 60, LIGHTNING: 500},
    (10, 6, 256): {TENSORCIRCUIT: 15, DEFAULT: 80, LIGHTNING: 500},
    (14, 4, 64): {TENSORCIRCUIT: 15, DEFAULT: 60},
    (4, 4, 32): {TENSORCIRCUIT: 1, DEFAULT: 20},
    (18, 2, 4): {TENSORCIRCUIT: 2, LIGHTNING: 2},
    (20, 2, 1): {TENSORCIRCUIT: 2, LIGHTNING: 2},
}
for _targets in CPU_TARGETS.values():
    _targets[TENSORCIRCUIT_PLAIN] = _targets[TENSORCIRCUIT]
GPU_TARGETS: dict[Shape, dict[str, float]] = {
    MAIN_SHAPE: {LIGHTNING_GPU: 300, DEFAULT_GPU: 100},
    (10, 6, 4096): {DEFAULT_GPU: 100},
    (20, 10, 8): {DEFAULT_GPU: 100},
}
DEVICE_ONLY_TARGET = 100
JAX_TARGETS: dict[Shape, float] = {(4, 4, 32): 12, MAIN_SHAPE: 25, (14, 4, 64): 25}
FIRST_CALL_TARGET = 3
SECOND_ORDER_TARGETS: dict[Shape, float] = {(6, 3, 64): 30, MAIN_SHAPE: 30}
PER_SAMPLE_TARGET = 0.5
SINGLE_SHAPE = (6, 4, 1)
FMA_TARGETS: dict[Shape, float] = {(10, 6, 256): 0.55}
FORWARD_TARGETS: dict[Shape, float] = {(20, 6, 1): 2, (24, 6, 1): 2}
MATRIX_TARGETS = {(10, 3, 256): {UNITARIES: 18, MATRICES: 30}, (10, 1, 64): {QCNN: 25}}
NOISE_TARGETS: dict[tuple[Shape, str], dict[str, float]] = {
    ((6, 4, 32), NOISY): {MIXED: 300, MIXED_JAX: 300, DM_CIRCUIT: 10, DM_CIRCUIT_SEARCHED: 10},
    ((8, 4, 64), NOISY): {DM_CIRCUIT: 100, DM_CIRCUIT_SEARCHED: 100},
    (MAIN_SHAPE, NOISY): {LIGHTNING_CLEAN: 10, DM_CIRCUIT: 2, DM_CIRCUIT_SEARCHED: 2},
    ((10, 6, 256), NOISY): {LIGHTNING_CLEAN: 30},
    ((6, 4, 32), NOISY_ANGLES): {MIXED: 100, MIXED_JAX: 100},
}
NOISY_MEMORY_TARGET_MIB = {(10, 6, 256): 1024}
SHOT_TARGETS: dict[Shape, float] = {(6, 2, 32): 100, MAIN_SHAPE: 100}
# The most that a rotation may cost an amplitude, against its cost at the first shape.
SCALING_BASE = (10, 6, 256)
SCALING_TARGETS: dict[Shape, float] = {
    (qubits, 6, batch): 1.5 if qubits < 24 else 2.2
    for qubits, batch in {
        14: 64,
        15: 7,
        16: 16,
        17: 3,
        18: 4,
        19: 5,
        20: 1,
        21: 3,
        22: 1,
        24: 1,
    }.items()
}
# The same against the cheapest of these. Up to 12 qubits, all hold equally many amplitudes.
SIZE_TARGETS = {(n, 12, max(64, 1 << 18 - n)): 1.5 if n > 4 else 2.0 for n in range(4, 15)}

_CPU = (QDP, TENSORCIRCUIT, TENSORCIRCUIT_PLAIN, DEFAULT_JAX, DEFAULT, LIGHTNING)
_GPU = (QDP_GPU, DEFAULT_GPU, LIGHTNING_GPU)


def _table(
    shapes: Sequence[Shape], names: tuple[str, ...], table: dict[Shape, dict[str, float]]
) -> list[Heat]:
    return [
        Heat(Problem(*s), names, {(names[0], peer): t for peer, t in table.get(s, {}).items()})
        for s in shapes or table
    ]


def cpu_targets(shapes: Sequence[Shape]) -> list[Heat]:
    """Only qdp drops the gates outside Z₀'s light cone, so one more problem has none to drop."""
    return _table(shapes, _CPU, CPU_TARGETS) + [Heat(Problem(*MAIN_SHAPE, EVERY_WIRE), _CPU)] * (
        not shapes
    )


def jax(shapes: Sequence[Shape]) -> list[Heat]:
    peers = (TENSORCIRCUIT, TENSORCIRCUIT_PLAIN, DEFAULT_JAX)
    names, heats = (QDP_JAX, *peers, QDP_JAX_VMAP), []
    for shape in shapes or JAX_TARGETS:
        targets = {(QDP_JAX, peer): JAX_TARGETS[shape] for peer in peers if shape in JAX_TARGETS}
        heats.append(Heat(Problem(*shape), names, targets, {DEFAULT_JAX: FIRST_CALL_TARGET}))
    return heats + [Heat(Problem(*MAIN_SHAPE, EVERY_WIRE), names)] * (not shapes)


def second_order(shapes: Sequence[Shape]) -> list[Heat]:
    heats = []
    for shape in shapes or SECOND_ORDER_TARGETS:
        target = SECOND_ORDER_TARGETS.get(shape)
        targets = {(QDP, DEFAULT): target} if target else {}
        heats += [
            Heat(Problem(*shape, c, SECOND_ORDER), (QDP, DEFAULT), targets) for c in (ANGLES, STOCK)
        ]
    return heats


def per_sample(shapes: Sequence[Shape]) -> list[Heat]:
    """Each framework's per-sample gradients against its own ordinary step."""
    heats = []
    for shape in shapes or [MAIN_SHAPE]:
        pairs = (PER_SAMPLE, QDP), (PER_SAMPLE_JAX, QDP_JAX)
        targets = dict.fromkeys(pairs, PER_SAMPLE_TARGET) if shape == MAIN_SHAPE else {}
        heats.append(Heat(Problem(*shape), (*pairs[0], *pairs[1]), targets))
    return heats


def single(shapes: Sequence[Shape]) -> list[Heat]:
    """One sample a call, whatever the shape's batch."""
    pairs, heats = ((QDP_NUMPY, LIGHTNING_NUMPY), (QDP_JIT, LIGHTNING_QNODE)), []
    for qubits, layers, _ in shapes or [SINGLE_SHAPE]:
        for circuit, for_numpy in ((ANGLES, 3.0), (ANGLE_GATES, 1.0)):
            targets = dict(zip(pairs, (for_numpy, 30), strict=True))
            targets = targets if (qubits, layers, 1) == SINGLE_SHAPE else {}
            problems = (Problem(qubits, layers, 1, circuit, task) for task in (VALUE, GRADIENT))
            heats += [Heat(problem, (*pairs[0], *pairs[1]), targets) for problem in problems]
    return heats


def forward(shapes: Sequence[Shape]) -> list[Heat]:
    return [
        Heat(
            Problem(*shape, EVERY_WIRE, VALUE),
            (QDP, *QSIM),
            {(QDP, name): FORWARD_TARGETS[shape] for name in QSIM if shape in FORWARD_TARGETS},
        )
        for shape in shapes or FORWARD_TARGETS
    ]


def matrices(shapes: Sequence[Shape]) -> list[Heat]:
    return [
        Heat(Problem(*shape, circuit), (QDP, DEFAULT), {(QDP, DEFAULT): target} if target else {})
        for shape in shapes or MATRIX_TARGETS
        for circuit, target in MATRIX_TARGETS.get(
            shape, {UNITARIES: 0, MATRICES: 0, QCNN: 0}
        ).items()
    ]


def noise(shapes: Sequence[Shape]) -> list[Heat]:
    """default.mixed holds a density matrix for each gate and sample, so it takes part only where
    those are small."""
    heats = []
    for shape, circuit in [(shape, NOISY) for shape in shapes] or NOISE_TARGETS:
        targets = NOISE_TARGETS.get((shape, circuit), {})
        peers = targets or (MIXED, MIXED_JAX, DM_CIRCUIT, DM_CIRCUIT_SEARCHED, LIGHTNING_CLEAN)
        names = (QDP_MIXED, *peers, QDP_MIXED_JAX)
        heats.append(
            Heat(Problem(*shape, circuit), names, {(QDP_MIXED, p): t for p, t in targets.items()})
        )
    return heats


def shots(shapes: Sequence[Shape]) -> list[Heat]:
    return [
        Heat(
            Problem(*shape, STOCK, SAMPLED),
            (QDP, DEFAULT),
            {(QDP, DEFAULT): SHOT_TARGETS[shape]} if shape in SHOT_TARGETS else {},
        )
        for shape in shapes or SHOT_TARGETS
    ]


def gpu_targets(shapes: Sequence[Shape]) -> list[Heat]:
    return _table(shapes, _GPU, GPU_TARGETS)


def circuits(shapes: Sequence[Shape]) -> list[Heat]:
    """Other ways to write a model keep half the stock circuit's target."""
    heats = []
    for shape in shapes or [s for s, targets in CPU_TARGETS.items() if DEFAULT in targets]:
        stock = CPU_TARGETS.get(shape, {}).get(DEFAULT)
        targets = {(QDP, DEFAULT): stock / 2} if stock else {}
        heats += [Heat(Problem(*shape, c), (QDP, DEFAULT), targets) for c in (GATES, REUPLOADING)]
    return heats


def device_only(shapes: Sequence[Shape]) -> list[Heat]:
    ours = (DEVICE_ONLY, DEVICE_ADJOINT)
    names = (*ours, DEVICE_SHIFT, LIGHTNING)
    targets: dict[tuple[str, str], float] = {(n, LIGHTNING): DEVICE_ONLY_TARGET for n in ours}
    return [
        Heat(Problem(*shape), names, targets if shape == MAIN_SHAPE else {})
        for shape in shapes or [MAIN_SHAPE]
    ]


def sweep(shapes: Sequence[Shape], with_gpu: bool) -> list[Heat]:
    return [Heat(Problem(*shape), _CPU + _GPU * with_gpu) for shape in shapes]


def qubit_shapes(qubit_counts: Sequence[int]) -> list[Shape]:
    """Above 14 qubits the batch shrinks, so that the peers' stored states fit in memory."""
    return [(n, 2, max(1, min(64, (1 << 20) >> n))) for n in sorted(qubit_counts)]


def batch_shapes(batch_sizes: Sequence[int]) -> list[Shape]:
    return [(10, 2, batch) for batch in sorted(batch_sizes)]


def crossover(rows: list[dict], swept: str) -> int | None:
    """The smallest size from which qdp is faster on the GPU at every size measured."""
    found = None
    for row in sorted(rows, key=lambda row: row[swept], reverse=True):
        cpu, gpu = (row["cells"][name].get("throughput", 0) for name in (QDP, QDP_GPU))
        if gpu <= cpu:
            break
        found = row[swept]
    return found

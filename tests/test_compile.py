"""Layers, `qdp.jit` and the encoder under `torch.compile`, `torch.export` and `torch.func`."""

import math
import shutil
import subprocess
import sys

import pennylane as qml
import pytest
import torch
from circuits import layer_pair, rand, with_gradients

import qdp
from qdp.nn import QuantumLayer

SHAPES = {"weights": (2, 3, 3)}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()


def stock(inputs, weights):
    qml.AmplitudeEmbedding(inputs, range(3), pad_with=0.1)
    qml.StronglyEntanglingLayers(weights, range(3))
    return [qml.expval(qml.Z(wire)) for wire in range(3)]


def gate_by_gate(inputs, weights):
    for wire in range(3):
        qml.RX(inputs[..., wire] * weights[0, wire, 0] + 0.5, wire)
        qml.Rot(*weights[1, wire], wire)
        qml.CZ([wire, (wire + 1) % 3])
    return qml.expval(qml.X(0) + 0.5 * qml.Z(1) @ qml.Y(2))


def through_states(inputs, weights):
    qdp.AmplitudeEmbedding(inputs[..., :2] * 0 + torch.tensor([0.6, 0.8]).to(inputs), [2])
    qml.AngleEmbedding(inputs[..., :3], range(3))
    qml.DiagonalQubitUnitary(torch.exp(1j * weights.flatten()[:8]), range(3))
    qml.BasicEntanglerLayers(weights[1], range(3))
    return qml.purity([0])


CIRCUITS = pytest.mark.parametrize("circuit", [stock, gate_by_gate, through_states])


def models(circuit, device="cpu"):
    def around(layer, place):
        torch.manual_seed(1)
        return torch.nn.Sequential(torch.nn.Linear(4, 5), layer, torch.nn.Tanh()).to(place).double()

    ours, theirs = layer_pair(circuit, SHAPES, 3, device=device)
    return around(ours, device), around(theirs, "cpu")


def results(model, inputs):
    inputs = inputs.clone().requires_grad_()
    # An exported model may list its parameters in another order.
    parameters = [parameter for _, parameter in sorted(model.named_parameters())]
    return with_gradients(model(inputs), [inputs, *parameters])


def recording(graphs):
    def backend(graph, _):
        graphs.append(graph)
        return graph

    from torch._dynamo.backends.common import aot_autograd

    return aot_autograd(fw_compiler=backend)


def operators(graph):
    return [node for node in graph.graph.nodes if node.target is torch.ops.qdp.apply.default]


@CIRCUITS
def test_a_whole_graph_holds_the_kernels_forward_and_backward(circuit, device, kernel_runs):
    ours, theirs = models(circuit, device)
    graphs = []
    compiled = torch.compile(ours, fullgraph=True, backend=recording(graphs))
    for seed in range(6):
        kernel_runs.clear()
        inputs = rand(7, 4, seed=seed)
        torch.testing.assert_close(
            results(compiled, inputs.to(device)), results(theirs, inputs), atol=1e-7, rtol=0
        )
        assert len(kernel_runs) >= 2
    assert len(graphs) == 2 and all(map(operators, graphs))


@CIRCUITS
def test_with_inductor_and_new_batch_sizes(circuit, kernel_runs):
    if not shutil.which({"win32": "cl", "darwin": "clang++"}.get(sys.platform, "g++")):
        pytest.skip("Inductor needs a C++ compiler")
    if circuit is through_states and torch.__version__ < "2.10":
        pytest.skip("this Inductor cannot add complex tensors that are not contiguous")
    ours, theirs = models(circuit)
    compiled = torch.compile(ours, fullgraph=True)
    for shape in [(7, 4), (2, 3, 4)] if circuit is stock else [(7, 4)]:
        kernel_runs.clear()
        torch.testing.assert_close(
            results(compiled, rand(*shape)), results(theirs, rand(*shape)), atol=1e-7, rtol=0
        )
        assert kernel_runs


def test_sizes_that_the_compiler_would_make_symbolic_and_no_grad():
    ours, theirs = models(stock)
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    for size in (2, 3, 4, 2):
        with torch.set_grad_enabled(size != 4):
            torch.testing.assert_close(
                compiled(rand(size, 4)), theirs(rand(size, 4)), atol=1e-7, rtol=0
            )


def turning(angle):
    def circuit(inputs, w):
        qml.RY(angle(w), 0)
        qml.RX(inputs[:, 0], 0)
        return qml.expval(qml.Z(0))

    layer = QuantumLayer(
        qml.QNode(circuit, qml.device("qdp.qubit")), {"w": ()}, torch.nn.init.ones_
    )
    return layer


def test_changed_state_compiles_again():
    settings = {"k": 1}
    compiled = torch.compile(
        turning(lambda w: w * settings["k"]), fullgraph=True, backend="aot_eager"
    )
    for k in (1, 1, 2, 2, 1):
        settings["k"] = k
        assert compiled(torch.zeros(1, 1)).item() == pytest.approx(math.cos(k), abs=1e-6)


def test_state_that_cannot_be_watched_is_never_frozen_into_a_graph(tmp_path):
    path = tmp_path / "k"
    path.write_text("1")
    whole, broken = (
        torch.compile(
            turning(lambda w: w * int(path.read_text())), fullgraph=is_whole, backend="aot_eager"
        )
        for is_whole in (True, False)
    )
    with pytest.warns(UserWarning, match="read_text"), pytest.raises(torch._dynamo.exc.Unsupported):
        whole(torch.zeros(1, 1))
    with pytest.warns(UserWarning, match="read_text"):
        broken(torch.zeros(1, 1))
    path.write_text("2")
    assert broken(torch.zeros(1, 1)).item() == pytest.approx(math.cos(2), abs=1e-6)


def test_a_module_may_be_made_in_a_circuit_once_the_compiler_has_patched_them_all():
    torch.compile(torch.nn.Tanh(), backend="eager")(torch.zeros(1))
    layer = turning(lambda w: torch.nn.Identity()(w))
    assert layer(torch.zeros(1, 1)).item() == pytest.approx(math.cos(1), abs=1e-6)
    assert layer._tracer.traces


def test_a_tensor_from_outside_is_read_afresh_and_trained():
    scale = torch.ones((), requires_grad=True)
    compiled = torch.compile(turning(lambda w: w * scale), fullgraph=True, backend="aot_eager")
    compiled(torch.zeros(1, 1))
    scale.data.fill_(2)
    compiled(torch.zeros(1, 1)).sum().backward()
    assert scale.grad.item() == pytest.approx(-math.sin(2), abs=1e-6)


def test_a_circuit_with_no_trace_breaks_the_graph_and_is_right():
    compiled = torch.compile(turning(lambda w: 2 * w if w > 0 else w), backend="aot_eager")
    with pytest.warns(UserWarning, match="reads a tensor's value"):
        assert compiled(torch.zeros(1, 1)).item() == pytest.approx(math.cos(2), abs=1e-6)


def test_second_derivatives_work_between_graphs_and_are_refused_within_one(kernel_runs):
    def curvature(model):
        (slope,) = torch.autograd.grad(model(torch.zeros(1, 1)).sum(), layer.w, create_graph=True)
        return torch.autograd.grad(slope + 0 * layer.w, layer.w)[0].item()

    layer = turning(lambda w: w)
    assert curvature(torch.compile(layer)) == pytest.approx(-math.cos(1), abs=1e-6) and kernel_runs
    exported = torch.export.export(layer, (torch.zeros(1, 1),)).module()
    assert curvature(exported) == pytest.approx(-math.cos(1), abs=1e-6)
    torch._dynamo.reset()
    with pytest.raises(RuntimeError, match=r"double backward|donated buffers"):
        curvature(torch.compile(layer, fullgraph=True))


def test_linearize_keeps_the_kernels_in_its_graph(kernel_runs):
    (ours, theirs), x = models(gate_by_gate), rand(3, 4)
    _, linear = torch.func.linearize(ours, x)
    kernel_runs.clear()
    torch.testing.assert_close(linear(x), torch.func.jvp(theirs, (x,), (x,))[1], atol=1e-7, rtol=0)
    assert kernel_runs


def test_a_refilled_buffer_and_a_bad_row_under_inductor():
    layer, inputs = turning(lambda w: w), torch.zeros(3, 1)
    compiled = torch.compile(layer, fullgraph=True)
    loss = compiled(inputs).mean()
    inputs.numpy()[:] = 2
    loss.backward()
    assert layer.w.grad.item() == pytest.approx(-math.sin(1), abs=1e-6)
    inputs[2] = math.nan
    with pytest.raises(ValueError, match="row 2 gives a gate an angle"):
        compiled(inputs)


def test_a_plain_qnode_still_works_inside_a_compiled_function(kernel_runs):
    ours, theirs = (
        qml.QNode(gate_by_gate, qml.device(name)) for name in ("qdp.qubit", "default.qubit")
    )
    compiled = torch.compile(lambda x, w: ours(x, w).square(), backend="eager")
    arguments = rand(2, 3), rand(2, 3, 3)
    torch.testing.assert_close(compiled(*arguments), theirs(*arguments).square())
    assert kernel_runs


def test_a_jitted_qnode_is_part_of_the_graph():
    def circuit(x, parts, scale=1.0):
        qml.RY(x * scale, 0)
        qml.RX(parts["w"], 0)
        return qml.expval(qml.Z(0)), qml.probs(0)

    jitted, graphs = qdp.jit(qml.QNode(circuit, qml.device("qdp.qubit"))), []
    compiled = torch.compile(
        lambda x, w: jitted(x, {"w": w}, scale=2.0), fullgraph=True, backend=recording(graphs)
    )
    x, w = rand(3), rand(1)[0]
    torch.testing.assert_close(compiled(x, w), jitted.qnode(x, {"w": w}, 2.0))
    assert operators(graphs[0])


@pytest.mark.parametrize("method", ["amplitude", "angle", "iqp"])
def test_the_encoder_is_part_of_the_graph(method, device):
    def function(rows):
        return torch.view_as_real(qdp.encode(2 * rows, method=method))

    rows, graphs = rand(5, 3).to(device).requires_grad_(), []
    compiled = torch.compile(function, fullgraph=True, backend=recording(graphs))
    torch.testing.assert_close(*(with_gradients(f(rows), [rows]) for f in (compiled, function)))
    assert operators(graphs[0])


@CIRCUITS
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_model_runs_the_kernels_and_can_be_trained(circuit, strict, kernel_runs):
    ours, theirs = models(circuit)
    exported = torch.export.export(ours, (rand(7, 4, seed=1),), strict=strict)
    assert operators(exported.graph_module)
    kernel_runs.clear()
    torch.testing.assert_close(
        results(exported.module(), rand(7, 4)), results(theirs, rand(7, 4)), atol=1e-7, rtol=0
    )
    assert kernel_runs
    torch.testing.assert_close(
        results(ours, rand(7, 4)), results(theirs, rand(7, 4)), atol=1e-7, rtol=0
    )


def test_the_first_use_of_encode_may_be_inside_a_whole_graph():
    code = """if True:
        import qdp, torch
        encode = torch.compile(lambda rows: qdp.encode(rows), fullgraph=True, backend="aot_eager")
        print(encode(torch.ones(1, 4))[0, 0].item())
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "(0.5+0j)\n"


@pytest.mark.parametrize("imports", ["torch, qdp", "qdp, torch"])
def test_an_exported_model_opens_in_a_process_without_pennylane(imports, tmp_path):
    ours, _ = models(stock)
    torch.export.save(torch.export.export(ours, (rand(2, 4),)), tmp_path / "model.pt2")
    code = f"""if True:
        import sys, {imports}
        model = torch.export.load({str(tmp_path / "model.pt2")!r}).module()
        print(model(torch.ones(2, 4).double()).sum().item(), "pennylane" in sys.modules)
    """
    value, has_pennylane = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert float(value) == pytest.approx(ours(torch.ones(2, 4).double()).sum().item())
    assert has_pennylane == "False"


@CIRCUITS
@pytest.mark.parametrize("is_compiled", [False, True])
def test_per_sample_gradients_take_one_run_each_way(circuit, is_compiled, device, kernel_runs):
    (ours, theirs), inputs = layer_pair(circuit, SHAPES, 3, device=device), rand(9, 5)

    def loss(weights, sample):
        return torch.func.functional_call(ours, {"weights": weights}, sample).square().sum()

    step = torch.func.vmap(torch.func.grad(loss), (None, 0))
    step = torch.compile(step, fullgraph=True, backend="aot_eager") if is_compiled else step
    for _ in range(2):
        kernel_runs.clear()
        actual = step(ours.weights.detach(), inputs.to(device))
    expected = [torch.autograd.grad(theirs(x).square().sum(), theirs.weights)[0] for x in inputs]
    torch.testing.assert_close(actual.cpu(), torch.stack(expected), atol=1e-7, rtol=0)
    assert len(kernel_runs) == 2 or circuit is through_states


@pytest.mark.parametrize("method", ["amplitude", "angle"])
def test_the_encoder_under_torch_func_reaches_the_kernels_and_names_a_bad_row(
    method, device, kernel_runs
):
    def function(row):
        return torch.view_as_real(qdp.encode(row, method=method))

    rows = rand(5, 3).to(device)
    expected = torch.stack([torch.autograd.functional.jacobian(function, row) for row in rows])
    for jacobian in (torch.func.jacfwd, torch.func.jacrev):
        kernel_runs.clear()
        torch.testing.assert_close(torch.func.vmap(jacobian(function))(rows), expected)
        assert kernel_runs
    rows[3, 1] = math.nan
    with pytest.raises(ValueError, match=r"row \(3, 0\) .*NaN"):
        torch.func.vmap(function)(rows)


def test_the_text_that_exported_programs_hold_still_runs_and_a_later_one_is_refused():
    """Format 1, of RY(x) and ⟨Z⟩ on two samples."""
    text = (
        '[1,{"Run":[{"Program":[3,null,[{"Rotation":[1,1,{"Angle":[0.0,0.5,0,1]},[]]}],'
        '[{"Word":[0,1,1]}],[],null,0,[]]},{"dtype":["complex64"]},[2],'
        '[null,{"Operand":[[2],[2],1,true]}],[2,1],{"Wording":["remedy","problem"]},false]}]'
    )
    x = torch.tensor([1.0, 2.0])
    (values,) = torch.ops.qdp.apply(text, [False, True], x[:0], [x])
    torch.testing.assert_close(values[:, 0], x.cos())
    with pytest.raises(ValueError, match=r"traced for shape \(2,\)"):
        torch.ops.qdp.apply(text, [False, True], x[:0], [x[:1]])
    with pytest.raises(ValueError, match="Upgrade qdp"):
        torch.ops.qdp.apply(f"[99{text[2:]}", [False, True], x[:0], [x])

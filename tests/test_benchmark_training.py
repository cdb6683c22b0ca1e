import gzip
import json
from functools import cache
from pathlib import Path

import pytest
import torch

pytest.importorskip("pennylane")

import pennylane as qml
from processes import run_python

import benchmark_training
import qdp
from harness import mnist, training_paths
from harness.flags import BenchmarkError

ROOT = Path(__file__).parent.parent
IDX_FILES = ROOT.parent / "shared" / "data" / "mnist"
TINY = ("--n-qubits", "4", "--batch-size", "3", "--limit-batches", "2", "--min-seconds", "0.1")

# Parsing the bundled sample takes longer than a tiny run.
load_once = cache(mnist.load)


@pytest.fixture
def train(tmp_path, monkeypatch):
    def load(*source):
        data = load_once(*source)
        return mnist.Dataset(
            data.train_x, data.train_y, data.test_x[::10], data.test_y[::10], data.source
        )

    def train(*flags):
        benchmark_training.main([*TINY, "--json", str(tmp_path / "result.json"), *flags])
        return json.loads((tmp_path / "result.json").read_text())

    monkeypatch.setattr(mnist, "load", load)
    return train


def stand_in_for_lightning_gpu(monkeypatch, make):
    real = qml.device

    def device(name, **options):
        return make(real, **options) if name == "lightning.gpu" else real(name, **options)

    monkeypatch.setattr(qml, "device", device)


def test_the_three_paths_and_every_output(train, tmp_path, capsys):
    plot, trace = tmp_path / "plot.png", tmp_path / "trace.json"
    report = train("--limit-batches", "12", "--plot", str(plot), "--trace", str(trace))
    printed = capsys.readouterr().out
    for title in ("PennyLane Native", "QDP Accelerated", "QDP Fused"):
        assert f">>> {title} Results:" in printed
    for field in ("Total Time", "Total Samples", "Time per Sample", "Warm-up", "(remainder)"):
        assert printed.count(field) == 3
    assert printed.count("Throughput Speedup") == printed.count("Time Speedup") == 2
    assert "mlxtend" in printed
    assert "shrunk from 28×28 to 4×4" in printed

    assert report["format"] == 1
    paths = report["paths"]
    assert list(paths) == ["native", "qdp", "fused"]
    assert paths["fused"]["backend"] == "qdp.qubit"
    for path in paths.values():
        assert (path["samples"], len(path["losses"])) == (36, 12)
        assert path["throughput"] == pytest.approx(36 / path["seconds"])
        assert path["losses"] == pytest.approx(paths["native"]["losses"], abs=1e-4)
        assert path["elapsed"] == sorted(path["elapsed"])
        # The warm-up and the test pass are not counted.
        assert {stage["calls"] for stage in path["stages"].values()} == {12}
    assert "loop.forward_total/pl.qnode_forward_total/pl.embedding" in paths["native"]["stages"]
    assert [stage.split("/")[-1] for stage in paths["qdp"]["stages"]] == [
        "loop.forward_total",
        *("qdp.flatten", "qdp.encode+dlpack", "qdp.state_transfer", "qdp.qnode_forward_total"),
        *("loop.loss", "loop.backward", "loop.optimizer"),
    ]
    assert plot.read_bytes().startswith(b"\x89PNG")
    events = {event.get("name") for event in json.loads(trace.read_text())["traceEvents"]}
    assert {"native", "pl.embedding", "qdp.encode+dlpack", "fused.layer_forward"} <= events


@pytest.mark.parametrize("seed", ["0", "1", "2"])
def test_the_model_learns_at_the_default_size(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(mnist, "load", load_once)
    file = tmp_path / "result.json"
    benchmark_training.main(
        [
            "--skip-pennylane",
            "--skip-qdp",
            "--min-seconds",
            "0.1",
            "--seed",
            seed,
            "--json",
            str(file),
        ]
    )
    (fused,) = json.loads(file.read_text())["paths"].values()
    assert fused["samples"] == 3200
    assert fused["test_accuracy"] > 0.88
    assert sum(fused["losses"][-5:]) < 0.8 * sum(fused["losses"][:5])


def test_a_fast_path_is_timed_for_longer_and_trains_the_same(train, capsys):
    once, repeated = (
        train("--skip-qdp", "--limit-batches", "4", "--min-seconds", seconds)["paths"]["fused"]
        for seconds in ("1e-9", "1")
    )
    assert once["timed_seconds"] == pytest.approx(once["seconds"])
    assert repeated["timed_seconds"] > 0.5 and repeated["losses"] == once["losses"]
    assert repeated["seconds"] == pytest.approx(sum(repeated["turn_seconds"]))
    assert capsys.readouterr().out.count("x over 4 turns, median") == 2
    assert (
        benchmark_training.spread([8, 9, 8], [4, 1, 1])
        == "2.00x to 9.00x over 3 turns, median 8.00x"
    )


def test_the_warm_up_leaves_no_trace_in_the_model_or_optimizer():
    setup = training_paths.Setup(2, 1, torch.float32, 0, "default.qubit", torch.device("cpu"))
    batch = torch.rand(3, 2, 2), torch.ones(3)
    run = benchmark_training.Run(training_paths.Native(setup), 0.1, batch)
    torch.testing.assert_close(run.model.state_dict(), training_paths.Native(setup).state_dict())
    assert not run.optimizer.state


@pytest.mark.parametrize("backend", ["default.qubit", "lightning.qubit"])
def test_padded_double_precision(train, backend):
    paths = train("--backend", backend, "--precision", "float64", "--n-qubits", "11")["paths"]
    for path in paths.values():
        assert path["losses"] == pytest.approx(paths["native"]["losses"], abs=1e-8)


def test_a_wrong_encoder_fails_the_script(train, monkeypatch, capsys):
    encode = qdp.encode
    monkeypatch.setattr(qdp, "encode", lambda *a, **k: encode(*a, **k).roll(1, -1))
    with pytest.raises(BenchmarkError, match="qdp and native paths' losses differ"):
        train("--skip-fused")
    assert "Speedup" not in capsys.readouterr().out


def test_a_size_that_cannot_fit_is_refused_at_once(train):
    with pytest.raises(MemoryError, match="--n-qubits"):
        train("--n-qubits", "30", "--batch-size", "4096")


def test_a_nan_loss_is_not_agreement():
    path = {"losses": [0.5, float("nan")]}
    with pytest.raises(BenchmarkError, match="not finite"):
        benchmark_training.compare({"native": path, "qdp": path})


@pytest.mark.parametrize("backend", ["auto", "lightning.gpu"])
def test_lightning_gpu_with_a_stand_in(train, monkeypatch, capsys, backend):
    stand_in_for_lightning_gpu(monkeypatch, lambda real, **k: real("lightning.qubit", **k))
    paths = train("--backend", backend, "--skip-fused")["paths"]
    assert [path["backend"] for path in paths.values()] == ["lightning.gpu"] * 2
    assert "Differentiation: adjoint" in capsys.readouterr().out


@pytest.mark.parametrize("error", [qml.exceptions.DeviceError, ImportError, RuntimeError])
def test_without_lightning_gpu(train, monkeypatch, capsys, error):
    def fail(real, **options):
        raise error("no cuStateVec")

    stand_in_for_lightning_gpu(monkeypatch, fail)
    with pytest.raises(RuntimeError, match=r"(?s)no cuStateVec.*pennylane 0\..*pip install"):
        train("--backend", "lightning.gpu")
    assert train("--skip-qdp", "--skip-fused")["paths"]["native"]["backend"] == "lightning.qubit"
    assert "no cuStateVec" in capsys.readouterr().out


@pytest.mark.parametrize(
    "flags",
    [
        "--batch-size 0",
        "--n-qubits 31",
        "--n-layers two",
        "--limit-batches -1",
        "--device-id -1",
        "--learning-rate nan",
        "--seed -1",
        "--min-seconds 0",
        "--backend qiskit",
        "--json missing/result.json",
        "--trace .",
        "--plot picture.txt",
        "--skip-pennylane --skip-qdp --skip-fused",
        "--simulate-data-on-cuda",
    ],
)
def test_bad_flags_are_named(flags, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="2"):
        benchmark_training.parse_flags(flags.split())
    assert flags.split()[0] in capsys.readouterr().err.splitlines()[-1]


def test_an_error_ends_the_script_with_a_message(monkeypatch):
    monkeypatch.chdir(ROOT / "benchmark")
    child = run_python("-m", "benchmark_training", "--download")
    assert child.returncode == 1
    assert "error: --download needs --data-dir" in child.stderr
    assert "Traceback" not in child.stderr


@pytest.fixture
def data_dir(tmp_path):
    """The official test split, standing in for the training split too."""
    if not IDX_FILES.is_dir():
        pytest.skip(f"MNIST's IDX files are not in {IDX_FILES}")
    raw = tmp_path / "MNIST" / "raw"
    raw.mkdir(parents=True)
    for file in IDX_FILES.glob("t10k-*.gz"):
        for split in ("t10k", "train"):
            (raw / file.stem.replace("t10k", split)).write_bytes(gzip.decompress(file.read_bytes()))
    return tmp_path


def test_torchvisions_files(train, data_dir, capsys):
    train("--data-dir", str(data_dir), "--skip-fused")
    assert "torchvision's MNIST, 0 against 1; 2,115 training" in capsys.readouterr().out


def test_a_truncated_file(data_dir):
    file = data_dir / "MNIST" / "raw" / "train-images-idx3-ubyte"
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(BenchmarkError, match=r"--data-dir.*whole"):
        mnist.load(data_dir)


def test_files_are_fetched_only_when_asked(tmp_path, mocker):
    download = mocker.patch("torchvision.datasets.MNIST.download")
    with pytest.raises(BenchmarkError, match="Add --download"):
        mnist.load(tmp_path)
    download.assert_not_called()
    with pytest.raises(BenchmarkError, match="Check the network"):
        mnist.load(tmp_path, download=True)
    download.assert_called_once()


@pytest.mark.gpu
def test_batches_that_start_on_the_gpu(train):
    report = train("--simulate-data-on-cuda")
    assert report["config"]["qdp_device"] == "cuda:0"
    assert "loop.forward_total/qdp.input_to_cpu" not in report["paths"]["qdp"]["stages"]
    assert report["paths"]["fused"]["stages"]["loop.forward_total"]["gpu_ms"] > 0


def test_noise_is_timed_against_default_mixed(train, capsys):
    clean, noisy = train()["paths"], train("--noise", "0.05")["paths"]
    assert [path["backend"] for path in noisy.values()] == [*["default.mixed"] * 2, "qdp.mixed"]
    assert noisy["fused"]["losses"] == pytest.approx(noisy["native"]["losses"], abs=1e-4)
    assert noisy["fused"]["losses"] != pytest.approx(clean["fused"]["losses"], abs=1e-2)
    assert "0.05 after each CNOT" in capsys.readouterr().out


def test_noise_leaves_out_a_peer_that_would_not_fit(train, capsys):
    report = train("--noise", "0.01", "--n-qubits", "10", "--batch-size", "4096", "--n-layers", "1")
    assert list(report["paths"]) == ["fused"]
    assert "left out: default.mixed would need about" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        train("--noise", "0.01", "--backend", "lightning.qubit")
    assert "lightning.qubit has no noise" in capsys.readouterr().err


@pytest.mark.parametrize("noise", [(), ("--noise", "0.05")], ids=["clean", "noisy"])
def test_shots(train, noise):
    flags = ("--n-qubits", "2", "--n-layers", "1", *noise)
    exact, sampled = (train(*flags, *more)["paths"] for more in ((), ("--shots", "100000")))
    for name, path in sampled.items():
        assert 0 < abs(path["losses"][0] - exact[name]["losses"][0]) < 0.1


def test_with_shots_the_first_losses_must_still_agree():
    path = {"samples": 128, "throughput": 1, "seconds": 1}
    paths = {"native": path | {"losses": [1.0, 5.0]}, "fused": path | {"losses": [1.2, 1.0]}}
    benchmark_training.compare(paths, shots=1000)
    with pytest.raises(BenchmarkError, match=r"differ by 0\.2 at batch 0"):
        benchmark_training.compare(paths, shots=10_000)


def test_the_study_of_noise(tmp_path, monkeypatch):
    import study_noise

    monkeypatch.setattr(study_noise, "LEVELS", (0.0, 0.2))
    results = study_noise.main(["--steps", "60", "--plot", str(tmp_path / "noise.png")])
    exact, sampled, _ = results.values()
    assert min(exact) > 0.9
    assert sampled[1] < 0.7
    assert [path.name for path in tmp_path.iterdir()] == ["noise.png"]

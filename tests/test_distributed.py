"""The torchrun example of docs/distributed.md, on gloo over loopback."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

PAGE = Path(__file__).parents[1] / "docs" / "distributed.md"


def block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]


def train(processes):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", "train.py"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    result = subprocess.run(command, env=os.environ | loopback, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    weights = torch.load("weights.pt")["weights"]
    Path("weights.pt").unlink()
    return weights


@pytest.mark.skipif(not dist.is_available() or sys.platform == "win32", reason="needs gloo")
def test_two_processes_match_one_with_the_doubled_batch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text(block("py"))
    exec(block("python"), {})
    alone, together = train(1), train(2)
    torch.testing.assert_close(together, alone, atol=1e-5, rtol=0)
    torch.manual_seed(0)
    initial = torch.empty(2, 2, 3).uniform_(0, 2 * torch.pi)
    assert (alone - initial).abs().max() > 0.05

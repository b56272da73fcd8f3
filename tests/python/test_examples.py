"""The PyTorch examples learn, repeat to the bit, and say what is wrong with a file."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from hosts import on, run_python
from ranks import LOOPBACK

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"

on_both = on("torch-cpu", "torch-cuda")


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs an example in this process, which has already paid for importing torch."""
    monkeypatch.syspath_prepend(EXAMPLES)

    def output_of(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        importlib.import_module(name).main()
        return capsys.readouterr().out

    return output_of


def figure(name, output):
    return float(re.search(rf"{name} ([\d.]+)", output)[1])


@on_both
@pytest.mark.parametrize(
    ("job", "least"),
    [
        ("gcn --epochs=60", 80),
        ("gat --epochs=30", 80),
        ("graphsage --epochs=2", 80),
        ("graphsage --epochs=2 --method=neighbors", 80),
        ("graphsage --epochs=2 --method=full", 80),
    ],
)
def test_a_classifier_learns_and_repeats(run, host, job, least):
    output = run(*job.split(), f"--device={host.device}")
    assert figure("test accuracy", output) > least  # chance is 20
    assert "weights" in output and run(*job.split(), f"--device={host.device}") == output


@on_both
def test_pinsage_beats_the_most_popular_items_and_repeats(run, host):
    job = "recommend", "--epochs=30", f"--device={host.device}"
    output = run(*job)
    assert figure("recall@20", output) > 2 * figure("most popular", output) > 0
    assert "weights" in output and run(*job) == output


def test_another_seed_gives_other_weights(run):
    weights = re.findall(r"weights (\w+)", run("gcn", "--epochs=1", "--runs=2"))
    assert len(set(weights)) == 2


@on_both
def test_gcn_reaches_the_published_accuracy_on_cora(run, host, shared):
    output = run("gcn", "--data", shared / "data/cora.npz", "--runs=5", f"--device={host.device}")
    assert figure("mean test accuracy", output) == pytest.approx(81.5, abs=1)


def torchrun(num_ranks, device):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    options = ["--local-addr=127.0.0.1", f"--nproc-per-node={num_ranks}"]
    job = [EXAMPLES / "sharded_training.py", f"--device={device}", "--epochs=5"]
    done = subprocess.run(
        [*launch, *options, *job],
        env=os.environ | LOOPBACK,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("test accuracy") == 1
    return figure("test accuracy", done.stdout)


@pytest.mark.parametrize(
    ("host", "num_ranks"),
    [("torch-cpu", 2), *(pytest.param("torch-cuda", n, marks=pytest.mark.gpu) for n in (1, 2))],
    indirect=["host"],
)
def test_sharded_training_does_as_well_as_one_process(run, host, num_ranks):
    alone = figure("test accuracy", run("graphsage", "--epochs=5", f"--device={host.device}"))
    assert torchrun(num_ranks, host.device) == pytest.approx(alone, abs=1)


def test_sharded_training_leaves_no_process_group():
    """The threads of one that is left can abort the process as it exits."""
    job = """
        import sys, weakref
        import sharded_training as job

        groups, train = [], job.train
        job.train = lambda *all: groups.append(weakref.ref(job.dist.group.WORLD)) or train(*all)
        sys.argv[1:] = ["--device=cpu", "--epochs=1"]
        job.main()
        assert groups[0]() is None
    """
    alone = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}
    store = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    run_python(job, cwd=EXAMPLES, env=os.environ | LOOPBACK | alone | store)


@pytest.mark.parametrize("name", ["gcn", "recommend"])
def test_a_wrong_file_is_named(run, name, tmp_path):
    (tmp_path / "text.npz").write_text("0 1\n")
    np.savez(tmp_path / "bare.npz", shape=[1, 1], indptr=[0, 1], indices=[0])
    for file, cause in [("none", "No such file"), ("text", "as an .npz"), ("bare", "it lacks")]:
        with pytest.raises(SystemExit, match=f"{file}.npz.*{cause}"):
            run(name, "--data", tmp_path / f"{file}.npz")

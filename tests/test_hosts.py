"""One run on any number of devices and hosts. RUDA_LONG=1 adds the paper's own batches."""

import json
import os
import re
import shutil
import signal
import socket
import time

import numpy as np
import orbax.checkpoint as ocp
import pytest
import tiny

from ruda_jax import models

PAPER = {"train__batch_size": 80, "train__views": 5}
STEPS = 4


def cluster(folder, function, arguments, devices=1):
    """Calls `function(place, entry)` on a loopback host for each entry of `arguments`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    places = [(address, len(arguments), index) for index in range(len(arguments))]
    return [
        tiny.Process(folder / f"host{place[2]}", function, place, own, devices=devices)
        for place, own in zip(places, arguments, strict=True)
    ]


def ruda(place, arguments):
    from ruda_jax.training import methods

    methods.TRAINING["rat"] = lambda *_: tiny.quick_method()
    flags = zip(["coordinator", "hosts", "host_index"], place, strict=False)
    tiny.ruda(*arguments, *(f"--{name}={value}" for name, value in flags))


def whole_job(folder, changes):
    """Trains and adapts, asks for the finished model again, and evaluates that."""
    from ruda_jax import data, training

    steps = {"train__steps": STEPS, "adapt__steps": STEPS, "checkpoints_kept": STEPS}
    config, start = tiny.config(checkpoint_every=1, **steps, **changes), models.load(tiny.MODEL)
    training.train(config, folder / "train", start)
    config.adapt.update(mirror=True, refresh=0.5, filter=True)
    training.adapt(config, folder / "adapt", start)
    finished = training.train(config, folder / "train", start)
    result = training.evaluate(finished, data.open_dataset(tiny.FACES))
    print("\n" + json.dumps(vars(result), default=np.ndarray.tolist))


def whole_job_on_host(place, arguments):
    from ruda_jax.runtime import hosts

    with hosts.joined(*place):
        whole_job(*arguments)


def outcome(process, folder):
    assert process.wait() == 0, process.stderr
    losses = tiny.logged(folder / "train") + tiny.logged(folder / "adapt")
    gradients = [first_gradient(folder / phase) for phase in ("train", "adapt")]
    return {**json.loads(process.stdout.splitlines()[-1]), "losses": losses, "gradients": gradients}


def first_gradient(workdir):
    """After one step, Adam's first moment is half of the gradient."""
    arrays = ocp.PyTreeCheckpointer().restore(workdir / "checkpoints" / "1" / "state")
    return 2 * np.concatenate([arrays[name].ravel() for name in sorted(arrays) if ".mu." in name])


def on_devices(folder, devices, changes):
    return outcome(tiny.Process(folder, whole_job, folder, changes, devices=devices), folder)


def assert_same(ours, reference):
    assert ours["count"] == reference["count"] == tiny.COUNT
    assert len(ours["losses"]) == 2 * STEPS
    for gradient, expected in zip(ours["gradients"], reference["gradients"], strict=True):
        error = np.linalg.norm(gradient - expected) / np.linalg.norm(expected)
        print("gradients differ by", error)
        assert error < 1e-3
    # Adam turns the rounding of a gradient near zero into a whole step of 1e-4.
    for name, tolerance in {"losses": 1e-4, "predictions": 1e-3, "mean_error_deg": 1e-2}.items():
        print(name, "differ by", np.abs(np.subtract(ours[name], reference[name])).max())
        np.testing.assert_allclose(ours[name], reference[name], atol=tolerance)


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    return on_devices(tmp_path_factory.mktemp("one"), 1, {})


@pytest.fixture(scope="module")
def one_device_paper(tmp_path_factory):
    return on_devices(tmp_path_factory.mktemp("paper"), 1, PAPER)


@pytest.mark.parametrize("devices", [8, 16] if tiny.LONG else [16])
def test_simulated_devices_match_one(devices, one_device, tmp_path):
    assert_same(on_devices(tmp_path, devices, {"rotation": "products"}), one_device)


@pytest.mark.skipif(not tiny.LONG, reason="RUDA_LONG=1 runs it")
@pytest.mark.parametrize("devices", [4, 8, 16, 32])
def test_the_papers_batches_fit_any_slice(devices, one_device_paper, tmp_path):
    assert_same(on_devices(tmp_path, devices, PAPER), one_device_paper)


def print_views_per_device():
    from ruda_jax.runtime import sharding
    from ruda_jax.training import compiled, methods

    model, mesh = models.load(tiny.MODEL), sharding.all_devices()
    method = methods.cgda(tiny.config().adapt, STEPS)
    function = compiled.make_step(method, model.network, models.Backend.default("auto", 8), mesh)
    batches = {"target": {"image": np.zeros((16, 16, 16, 3), np.uint8)}}
    lowered = function.lower(
        compiled.initial_state(method, model.network, model.variables, 0), batches
    )
    print(*set(re.findall(r"f32\[(\d+),4,4,4\]", lowered.compile().as_text())))


@pytest.mark.skipif(not tiny.LONG, reason="RUDA_LONG=1 runs it")
def test_each_device_computes_only_its_own_views(tmp_path):
    process = tiny.Process(tmp_path, print_views_per_device, devices=8)
    assert process.wait() == 0, process.stderr
    assert "25" in process.stdout.split() and "200" not in process.stdout.split()


def test_two_hosts_match_one_and_need_no_shared_disk(one_device, tmp_path):
    folders = tmp_path / "first", tmp_path / "second"
    for host in cluster(tmp_path, whole_job_on_host, [(f, {}) for f in folders], devices=4):
        assert_same(outcome(host, folders[0]), one_device)
    assert not folders[1].exists()


def ruda_under_slurm(place, arguments):
    address, count, index = place
    node, port = address.split(":")
    job = {"JOB_ID": 1, "STEP_NODELIST": node, "NTASKS": count, "PROCID": index, "LOCALID": index}
    os.environ.update({f"SLURM_{name}": str(value) for name, value in job.items()})
    os.environ.update(JAX_COORDINATOR_PORT=port, JAX_COORDINATOR_BIND_ADDRESS=address)
    tiny.ruda(*arguments, "--distributed")


def test_two_slurm_tasks_print_one_evaluation(tmp_path):
    arguments = ["evaluate", f"--model={tiny.MODEL}", f"--data={tiny.FACES}", "--json"]
    first, second = cluster(tmp_path, ruda_under_slurm, [arguments] * 2)
    assert (first.wait(), second.wait()) == (0, 0), first.stderr
    assert json.loads(first.stdout)["count"] == tiny.COUNT
    assert not second.stdout


def test_two_hosts_evaluate_a_checkpoint(tmp_path):
    model = tiny.FIXTURES / "v2" / "adaptation"
    arguments = ["evaluate", f"--model={model}", f"--data={tiny.FACES}", "--json"]
    first, second = cluster(tmp_path, ruda, [arguments] * 2)
    assert (first.wait(), second.wait()) == (0, 0), first.stderr
    assert json.loads(first.stdout)["count"] == tiny.COUNT


def start_long_run(folder, count=2):
    arguments = tiny.command("train", folder / "run", train__steps=10**6)
    hosts = cluster(folder, ruda, [arguments] * count)
    lines = folder / "run" / "metrics.jsonl"
    before = len(tiny.logged(lines.parent)) if lines.exists() else 0
    while not (lines.exists() and lines.read_text().count("\n") > before):
        assert all(host.alive() for host in hosts), [(h.wait(), h.stderr) for h in hosts]
        time.sleep(0.05)
    return hosts


def test_a_signal_to_one_host_saves_and_a_killed_host_ends_the_other(tmp_path):
    hosts = start_long_run(tmp_path)
    hosts[1].signal(signal.SIGTERM)
    assert [host.wait() for host in hosts] == [143, 143], hosts[0].stderr
    step = tiny.logged(tmp_path / "run", "step")[-1]
    assert all(f"stopped by SIGTERM. Step {step:,} is saved" in host.stderr for host in hosts)

    first, second = start_long_run(tmp_path)
    second.signal(signal.SIGKILL)
    assert (first.wait(), second.wait()) == (1, -signal.SIGKILL), first.stderr
    assert f"Resuming from step {step:,}." in first.stderr
    assert "lost contact with another host" in first.stderr

    (alone,) = start_long_run(tmp_path, count=1)
    alone.signal(signal.SIGINT)
    assert alone.wait() == 130 and f"Resuming from step {step:,}." in alone.stderr
    losses = tiny.logged(tmp_path / "run")
    arguments = tiny.command("train", tmp_path / "unbroken", train__steps=len(losses))
    assert tiny.Process(tmp_path, ruda, (), arguments).wait() == 0
    np.testing.assert_allclose(losses, tiny.logged(tmp_path / "unbroken"), rtol=1e-4)


def assert_all_end(hosts, message):
    for host in hosts:
        assert host.wait() == 1, host.stderr
        assert message in host.stderr


def test_a_refusal_on_one_host_ends_both(tmp_path):
    arguments = [
        tiny.command("train", tmp_path / "run", source=s) for s in (tiny.FACES, tmp_path / "none")
    ]
    assert_all_end(cluster(tmp_path, ruda, arguments), f"host 1: {tmp_path / 'none'} does not")


def test_hosts_must_agree(tmp_path):
    arguments = [tiny.command("adapt", tmp_path / "run", seed=seed) for seed in (0, 1)]
    assert_all_end(cluster(tmp_path, ruda, arguments), "disagree about seed: 0 on host 0 and 1")
    assert not (tmp_path / "run").exists()


def test_a_failure_reaches_a_host_that_waits_in_a_collective(tmp_path):
    damaged = shutil.copytree(tiny.FACES, tmp_path / "faces")
    for shard in damaged.glob("*.tfrecord-*"):
        shard.write_bytes(bytes(shard.stat().st_size))
    arguments = [tiny.command("train", tmp_path / "run", source=s) for s in (tiny.FACES, damaged)]
    assert_all_end(cluster(tmp_path, ruda, arguments), "host 1: record ")


def test_a_taken_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        place = f"127.0.0.1:{taken.getsockname()[1]}", 2, 0
        process = tiny.Process(tmp_path, ruda, place, tiny.command("train", tmp_path / "run"))
        assert_all_end([process], "free port")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--hosts=2"], "go together"),
        (["--coordinator=127.0.0.1", "--hosts=2", "--host_index=0"], "must look like"),
        (["--coordinator=127.0.0.1:1", "--hosts=2", "--host_index=2"], "counts from 0"),
    ],
)
def test_mistaken_host_flags(flags, message, tmp_path):
    process = tiny.Process(tmp_path, tiny.ruda, *tiny.command("train", tmp_path / "run"), *flags)
    assert_all_end([process], message)

"""Signals to real processes. RUDA_LONG=1 kills twenty times instead of twice."""

import random
import signal
import time

import pytest
import tiny

KILLS = 10 if tiny.LONG else 1
STEPS = 4 * KILLS + 8


def start(verb, folder, checkpoint_every):
    changes = {f"{verb}__steps": STEPS, "checkpoint_every": checkpoint_every, "checkpoints_kept": 2}
    return tiny.Process(folder, tiny.ruda, *tiny.command(verb, folder / "run", **changes))


def saved_steps(folder):
    return sorted(int(f.parent.name) for f in folder.glob("run/checkpoints/*[0-9]/checkpoint.json"))


def wait_for_a_new_checkpoint(process, folder):
    newest = saved_steps(folder)[-1:]
    while saved_steps(folder)[-1:] <= newest:
        assert process.alive(), (process.wait(), process.stderr)
        time.sleep(0.01)


@pytest.mark.parametrize("verb", ["train", "adapt"])
def test_a_broken_run_ends_with_the_weights_of_an_unbroken_one(verb, tmp_path):
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    process = start(verb, unbroken, STEPS)
    assert process.wait() == 0, process.stderr

    chance, during_saves = random.Random(verb), 0
    for kill in range(KILLS):
        process = start(verb, broken, checkpoint_every=1)
        if early := kill % 5 == 2:
            time.sleep(chance.uniform(0, 1))  # While it starts or restores.
        else:
            wait_for_a_new_checkpoint(process, broken)
            time.sleep(chance.uniform(0, 0.3))
        process.signal(signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL, process.stderr
        assert "damaged" not in process.stderr
        unsealed = len(list(broken.glob("run/checkpoints/*"))) - len(saved_steps(broken))
        during_saves += unsealed > 0 and not early
    print(f"{during_saves} of {KILLS} kills left a part of a checkpoint")
    assert during_saves or not tiny.LONG

    process, stop = start(verb, broken, 1), signal.SIGTERM if verb == "train" else signal.SIGINT
    wait_for_a_new_checkpoint(process, broken)
    process.signal(stop)
    assert process.wait() == 128 + stop, process.stderr
    step = tiny.logged(broken / "run", "step")[-1]
    assert f"stopped by {stop.name}. Step {step} is saved" in process.stderr

    process = start(verb, broken, STEPS)
    assert process.wait() == 0, process.stderr
    assert f"Resuming from step {step}." in process.stderr
    assert tiny.weights(broken / "run") == tiny.weights(unbroken / "run")
    assert tiny.logged(broken / "run") == tiny.logged(unbroken / "run")
    assert {f.name for f in broken.glob("run/checkpoints/*")} == {str(step), str(STEPS)}

"""The manual's example, on two nodes that cannot read its file."""

import shutil
from pathlib import Path

import ray

import metatransfer
from metatransfer.study.scheduler.driver import Driver
from tests.study.helpers import run

EXAMPLES = Path(__file__).parents[5] / "docs" / "examples"
SMALLER = {"replicates": 3, "episodes": 40, "pretrain_steps": 80, "sweep.noise": [0.3, 1]}
SMALLER |= {"search.trials": 2, "search.replicates": 2, "search.repeats": 1}


def test_user_classes_reach_both_nodes_and_errors_come_back(add_node, tmp_path, monkeypatch):
    nodes = {str(add_node(gpus=0).all_processes["raylet"][0].process.pid) for _ in range(2)}
    study = shutil.copy(EXAMPLES / "waves.yaml", tmp_path)
    spy = f"""
        import os, psutil, time
        [raylet] = [p for p in psutil.Process().parents() if p.name() == "raylet"]
        os.makedirs(f"{tmp_path}/nodes/{{raylet.pid}}", exist_ok=True)
        for _ in range(600):
            if len(os.listdir("{tmp_path}/nodes")) == 2:
                break
            time.sleep(0.1)
        assert self.settings.noise < 2, "too much noise"
        return Normal(random"""
    source = (EXAMPLES / "waves.py").read_text().replace("\n        return Normal(random", spy)
    (tmp_path / "waves.py").write_text(source)

    def run_without_the_file(driver, drive=Driver.run):
        (tmp_path / "waves.py").unlink()
        drive(driver)

    monkeypatch.setattr(Driver, "run", run_without_the_file)

    overrides = SMALLER | {"sweep.noise": [0.3, 1, 3]}
    status = run(study, tmp_path / "out", overrides=overrides, workers=2)
    assert {path.name for path in (tmp_path / "nodes").iterdir()} == nodes
    assert status.runs == 9 and metatransfer.load(status.folder)["mean_delta"].notna().sum() == 6
    assert list(status.failures) == ["AssertionError: too much noise"]
    traceback = metatransfer.load(status.folder, "failures")["traceback"][0]
    assert 'waves.py", line' in traceback and "assert self.settings.noise < 2" in traceback
    assert ray.is_initialized()

"""What the architecture page promises, and the extending page's code."""

import ast
import gzip
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from commands import cli
from writers import examples, save, write_patterns

import netwright
from netwright.core.task_spec import TASKS
from netwright.data.reading import READERS
from netwright.deploy.exporters import EXPORTERS
from netwright.spaces.registry import SPACES
from netwright.training.trainer import Trainer

SOURCE = Path(netwright.__file__).parent


def test_the_way_to_a_training_step_is_the_one_that_the_docs_list(tmp_path, monkeypatch):
    def stop(*_):
        frames = [each.frame.f_code for each in inspect.stack(0)]
        calls = [each.co_qualname for each in reversed(frames) if Path(each.co_filename).is_relative_to(SOURCE)]
        raise SystemExit([name.replace(".train.<locals>", "") for name in calls] + ["Trainer.step"])

    monkeypatch.setattr(Trainer, "step", stop)
    data = write_patterns(tmp_path / "data", dict.fromkeys(("train", "val"), "ab"), 4)
    with pytest.raises(SystemExit) as end:
        netwright.search(data, budget=20, out=tmp_path / "run", pretrained=False, threads=1)
    page = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
    listed = re.findall(r"^\| \d \| `([\w.]+)`", page, re.M)
    assert [each.rpartition(".")[2] for each in end.value.code] == [each.rpartition(".")[2] for each in listed]
    assert len(listed) <= 8


def branches_on_a_task(code):
    """The lines on which a task's name is compared, matched, or made a key."""
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Compare() | ast.MatchValue():
                parts = ast.walk(node)
            case ast.Dict(keys=keys) if len(keys) > 1 and all(getattr(key, "value", 0) in TASKS for key in keys):
                parts = keys
            case _:
                continue
        yield from (node.lineno for each in parts if isinstance(each, ast.Constant) and each.value in TASKS)


def test_no_code_outside_the_tasks_asks_for_a_task_s_name():
    assert list(branches_on_a_task('a == "detect"\nb in ("embed", 1)\n{"segment": 1, "classify": 2}')) == [1, 2, 3, 3]
    files = [each for each in SOURCE.rglob("*.py") if "tasks" not in each.relative_to(SOURCE).parts]
    assert [f"{file}:{line}" for file in files for line in branches_on_a_task(file.read_text())] == []


def test_a_fifth_task_with_its_reader_space_and_exporter(tmp_path, monkeypatch):
    """The task gives one number for each image, which here is its brightness."""
    rng = np.random.default_rng(0)
    for i, level in enumerate(rng.uniform(0.1, 0.9, 100)):
        save(tmp_path / f"data/gauges/{i}.png", (255 * level + rng.normal(0, 6, (16, 16))).clip(0, 255).astype("u1"))
        save(tmp_path / f"data/gauges/{i}.number", f"{level:.3f}")
    save(tmp_path / "gauge.png", np.full((16, 16), 178, np.uint8))
    for table, name in ((TASKS, "regress"), (READERS, "numbers"), (SPACES, "widths"), (EXPORTERS, "onnx-gz")):
        monkeypatch.setitem(table, name, None)  # which removes the page's rows afterwards
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples("extending.md")), names := {})
    run = names["run"]
    assert (run.task, run.metric) == ("regress", "mae")
    assert len(run.trials) > 1 and not any(trial.state == "failed" for trial in run.trials)
    assert netwright.evaluate(run.path, "data/gauges")["mae"] == pytest.approx(run.recommended.score, abs=1e-6)
    assert run.recommended.score < 0.08
    assert float(cli("predict", run.path, "gauge.png").stdout.split()[1]) == pytest.approx(0.7, abs=0.1)
    packed = Path("deploy/model.onnx.gz")
    assert gzip.decompress(packed.read_bytes()) == (run.recommended.path / "model.onnx").read_bytes()
    assert netwright.export(run.path, "torch", out="program")["agreement"] > 0.99
    assert "MAE" in (run.path / "report.html").read_text()

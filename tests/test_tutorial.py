import shlex
import shutil
from pathlib import Path

from commands import cli
from writers import examples


def test_the_tutorial_s_commands_work(shelves, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(shelves, "data/shelves")
    _, *steps = examples("tutorial.md", "sh")  # the first installs, and makes the data
    Path("quick.yaml").write_text("finalists: 1\nmax_rounds: 0\n")
    shorter = {"search": "--budget 16s --max-latency 1s --no-pretrained --no-int8 --trials 1 --policy quick.yaml"}
    printed = {}
    for line in "".join(steps).splitlines():
        program, name, *words = shlex.split(line)
        assert program == "netwright"
        printed[name] = cli(name, *words, *shorter.get(name, "").split()).stdout
    assert "ap50" in printed["eval"]
    assert Path("samples.jpg").exists() and len(list(Path("seen").iterdir())) == 24
    assert len(Path("counts.csv").read_text().splitlines()) == 1 + 24
    exec(*examples("tutorial.md"), {})
    assert len(capsys.readouterr().out.splitlines()) > 3

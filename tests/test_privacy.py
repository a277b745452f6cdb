"""What a run and its report give away when they are passed on."""

import base64
import io
import re
import shutil

from PIL import Image
from writers import save, write_patterns, write_tiny_classifier

import netwright

JPEG = re.compile(rb"/9j/[\w+/]{100,}=*")  # in base 64


def test_a_run_of_identities_holds_no_picture_no_path_and_no_test_file(tmp_path):
    names = [f"Person{i}" for i in range(16)]
    data = write_patterns(tmp_path / "home/faces", {"train": names[:8], "val": names[8:13], "test": names[13:]}, 6)
    save(data / "test/Person15/secret-name.png", "not an image")
    options = {"arch": write_tiny_classifier(tmp_path / "a.json"), "pretrained": False}
    run = netwright.train(data, budget=11, out=tmp_path / "runs/faces", **options)
    assert run.task == "embed"
    for file in run.path.rglob("*.*"):
        content = file.read_bytes()
        assert not (str(tmp_path).encode() in content or b"secret-name" in content or JPEG.search(content)), file
    assert "Person" not in (run.path / "report.html").read_text()
    assert netwright.resume(run.path, budget=3).finished


def test_pictures_are_thumbnails_and_a_report_can_leave_them_out(run, shelves, tmp_path):
    copy = shutil.copytree(run.path, tmp_path / "run")
    page = netwright.write_report(copy).read_bytes()
    assert str(tmp_path).encode() not in page and str(shelves.parent).encode() not in page
    sides = [max(Image.open(io.BytesIO(base64.b64decode(each))).size) for each in JPEG.findall(page)]
    assert 0 < max(sides) <= 480
    assert not JPEG.search(netwright.write_report(copy, pictures=False).read_bytes())

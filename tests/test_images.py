import struct
import zlib

import numpy as np
import pytest
from harness import letterbox
from PIL import Image
from writers import notes, random_set, write_yolo

from netwright.core.images import read_coarsely, read_image
from netwright.data import cache
from netwright.data.reading import read_dataset

GREY = np.random.default_rng(0).integers(0, 256, (24, 40), np.uint8)


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey.png", Image.fromarray(GREY)),
        ("palette.png", Image.fromarray(GREY).convert("P")),
        ("alpha.png", Image.fromarray(GREY).convert("RGBA")),
        ("cmyk.tif", Image.fromarray(GREY).convert("CMYK")),
        ("16.png", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("12.tif", Image.fromarray(np.rint(GREY * (4095 / 255)).astype(np.uint16))),
        ("float.tif", Image.fromarray(GREY.astype(np.float32) / 255)),
    ],
)
def test_every_mode_gives_the_same_rgb(tmp_path, name, image):
    image.save(tmp_path / name)
    assert np.array_equal(read_image(tmp_path / name), np.dstack([GREY] * 3))


def test_twelve_bit_colour_keeps_its_contrast(tmp_path):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    colour = np.dstack([GREY, GREY[::-1], 255 - GREY])
    rows = b"".join(b"\0" + row.tobytes() for row in np.rint(colour * (4095 / 255)).astype(">u2"))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 40, 24, 16, 2, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )
    assert np.array_equal(read_image(tmp_path / "a.png"), colour)


def test_one_scale_serves_a_whole_set_and_never_clips(tmp_path):
    write_yolo(tmp_path, random_set())
    for stem, top in (("train/tr0", 4000), ("train/tr1", 400), ("test/te0", 60000)):
        Image.fromarray(np.array([[0, top // 2, top]] * 3, np.uint16)).save(tmp_path / f"images/{stem}.png")
    pixel_range = read_dataset(tmp_path).pixel_range
    assert pixel_range == (0, 4095)
    assert np.asarray(read_image(tmp_path / "images/train/tr1.png", pixel_range))[0, :, 0].tolist() == [0, 12, 25]
    assert np.asarray(read_image(tmp_path / "images/test/te0.png", pixel_range))[0, :, 0].tolist() == [0, 128, 255]


def test_transparency_goes_over_white(tmp_path):
    Image.new("RGBA", (4, 4), (10, 20, 30, 0)).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png").getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("side", [64, 900])  # a large JPEG is not decoded unless something looks wrong
def test_damaged_jpegs_are_found_before_training(tmp_path, side):
    write_yolo(tmp_path, random_set())
    (tmp_path / "images/train/tr0.png").unlink()
    jpeg = tmp_path / "images/train/tr0.jpg"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)).save(jpeg)
    data, whole = jpeg.read_bytes(), np.asarray(read_image(jpeg))
    jpeg.write_bytes(data + b"a phone's trailer \xff\xda")
    assert not notes(tmp_path, "truncated")
    jpeg.write_bytes(data[:-500])
    assert notes(tmp_path, "truncated")[0].file == str(jpeg)
    assert np.array_equal(np.asarray(read_image(jpeg))[:8], whole[:8])
    jpeg.write_bytes(data[:1000] + b"\xff\xc4" + data[1000:])
    assert notes(tmp_path, "unreadable")[0].file == str(jpeg)


def test_several_pages_are_skipped(tmp_path):
    write_yolo(tmp_path, random_set())
    Image.fromarray(GREY).save(tmp_path / "images/val/stack.tif", save_all=True, append_images=[Image.fromarray(GREY)])
    (note,) = [note for note in read_dataset(tmp_path).notes if note.kind == "unreadable"]
    assert note.file.endswith("stack.tif") and "holds several pages" in note.message


@pytest.mark.parametrize("turn", [1, 3, 6])
def test_a_large_jpeg_is_decoded_no_finer_than_a_model_needs(tmp_path, turn):
    blotches, exif = np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8), Image.Exif()
    exif[274] = turn
    Image.fromarray(blotches).resize((2003, 1501), Image.Resampling.BILINEAR).save(
        path := tmp_path / "a.jpg", exif=exif
    )
    whole, (coarse, size) = read_image(path), read_coarsely(path, None, (160, 128), np.inf)
    assert (size, max(coarse.size)) == (whole.size, 501)
    first, second = (np.asarray(each.resize((160, 128)), float) for each in (whole, coarse))
    assert np.abs(first - second).mean() < 1.5
    assert read_coarsely(path, None, (160, 128), 2003)[0].size == whole.size


def test_letterbox_keeps_the_aspect_ratio():
    frame, fitted = letterbox(Image.new("RGB", (100, 400), (1, 2, 3)), (64, 32))
    assert fitted == (8, 32)
    assert (frame[:, :8] == (1, 2, 3)).all()
    assert (frame[:, 8:] == 114).all()


def test_the_cache_decodes_once_and_spills_past_its_memory(tmp_path, monkeypatch):
    write_yolo(tmp_path, random_set())
    samples, reads = read_dataset(tmp_path).split("all"), []
    monkeypatch.setattr(cache, "read_image", lambda path, *a, **k: reads.append(path) or read_image(path, *a, **k))
    images = cache.ImageCache(50, None, folder=tmp_path, threads=2, memory=12_000)
    for order in (samples[:5], samples[::-1], samples):
        for sample, pixels in zip(order, images.get(order), strict=True):
            assert max(pixels.shape) == 50
            assert np.array_equal(pixels, read_image(sample.path, max_side=50))
    assert len(reads) == len(samples)
    assert 0 < sum(pixels.nbytes for pixels in images.arrays._held.values()) <= 12_000
    images.close()

import io
import logging
import os
import struct
import unicodedata
import zlib
from dataclasses import replace

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from metafood_nb.encoders.encoder import Encoder
from metafood_nb.errors import MetaFoodError
from metafood_nb.inputs.decoding import PhotoLimits, UnreadablePhotoError, decode, read_content
from metafood_nb.inputs.photos import find_photos
from metafood_nb.settings import load_settings

LIMITS = load_settings().read(PhotoLimits)
pillow_heif.register_heif_opener()


def saved(picture, kind, **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def distance(a, b):
    assert (a.size, a.mode) == (b.size, "RGB")
    return np.abs(np.asarray(a, float) - np.asarray(b.convert("RGB"), float)).mean()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF"])
def test_every_format_gives_the_picture(kind, make_picture):
    assert distance(decode(saved(make_picture(), kind), LIMITS), make_picture()) < 7


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF"])
def test_exif_rotation_is_applied_once(kind, make_picture):
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = make_picture().transpose(Image.Transpose.ROTATE_90)
    assert distance(decode(saved(sideways, kind, exif=exif.tobytes()), LIMITS), make_picture()) < 7


@pytest.mark.parametrize(
    ("mode", "kind"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("L", "JPEG"), ("P", "PNG"), ("LA", "PNG")]
)
def test_colour_modes(mode, kind, make_picture):
    picture = make_picture().convert(mode)
    assert distance(decode(saved(picture, kind), LIMITS), picture) < 4


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_do_not_turn_white(kind, make_picture):
    grey = make_picture().convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    assert distance(decode(saved(deep, kind), LIMITS), grey) == 0


def test_transparency_shows_white_not_the_hidden_colour():
    assert decode(saved(Image.new("RGBA", (4, 4), (9, 9, 9, 0)), "PNG"), LIMITS).getpixel((0, 0)) == (
        255,
        255,
        255,
    )


@pytest.mark.parametrize(("keep", "reason"), [(0, "empty"), (2, "known format"), (-300, "truncated")])
def test_damaged_files_give_a_reason(keep, reason, make_picture):
    with pytest.raises(UnreadablePhotoError, match=reason):
        decode(saved(make_picture(), "JPEG")[:keep], LIMITS)


def exif_block(*tags):
    """EXIF from (tag, type, count, four bytes), which Pillow would refuse to write."""
    entries = b"".join(struct.pack("<HHI4s", *tag) for tag in tags)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4)


TURNED = (0x0112, 3, 1, b"\6")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "faulty",
    [(0x011A, 2, 3, b"72"), (0x010F, 11, 1, b"abcd"), (0x8769, 2, 2, b"x"), (0x8825, 4, 1, b"\xff\xff\xff")],
)
def test_a_faulty_tag_costs_neither_the_photo_nor_its_rotation(kind, faulty, make_picture):
    sideways = make_picture().transpose(Image.Transpose.ROTATE_90)
    content = saved(sideways, kind, exif=exif_block(TURNED, faulty, (0x0128, 3, 1, b"\2")))
    for source in (content, Image.open(io.BytesIO(content))):
        assert distance(decode(source, LIMITS), make_picture()) < 7


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_exif_that_is_only_noise_is_ignored(kind, make_picture, tiny_backbone):
    content = saved(make_picture(), kind, exif=b"Exif\0\0not a TIFF block at all")
    assert distance(decode(content, LIMITS), make_picture()) < 7
    assert not Encoder(tiny_backbone).encode_photos(find_photos(Image.open(io.BytesIO(content)))).errors


def png_block(kind, data, checksum=None):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", checksum or zlib.crc32(kind + data))


@pytest.mark.parametrize(
    ("kind", "at", "block"),
    [
        ("PNG", 33, png_block(b"tEXt", b"Comment\0hello", checksum=1)),
        ("PNG", 33, png_block(b"iCCP", b"name\0\7junk")),
        ("PNG", 33, png_block(b"pHYs", b"\1")),
        ("PNG", -12, png_block(b"zTXt", b"History\0\0" + zlib.compress(bytes(5_000_000)))),
        ("JPEG", 2, b"\xff\xe2\0\x0eICC_PROFILE\0"),
        ("JPEG", 2, b"\xff\xe0\0\7JFIF\0"),
    ],
    ids=["checksum", "profile", "resolution", "long history", "short profile", "short JFIF"],
)
def test_a_block_that_stops_pillow_is_cut_out(kind, at, block, make_picture):
    sound = saved(make_picture(), kind, exif=exif_block(TURNED))
    content = sound[:at] + block + sound[at:]
    with pytest.raises((OSError, ValueError)):
        Image.open(io.BytesIO(content)).load()
    assert decode(content, LIMITS).tobytes() == decode(sound, LIMITS).tobytes()
    assert decode(content, LIMITS).size == (64, 96)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(progressive, make_picture):
    for seed in range(10):
        whole = saved(make_picture(seed), "JPEG", progressive=progressive)
        for lacking in (1, 2):
            assert decode(whole[:-lacking], LIMITS).tobytes() == decode(whole, LIMITS).tobytes()
        with pytest.raises(UnreadablePhotoError, match="truncated"):
            decode(whole[:-60], LIMITS)


def test_a_huge_header_is_refused_before_decoding():
    png = bytearray(saved(Image.new("L", (1, 1)), "PNG"))
    png[16:24] = struct.pack(">II", 60_000, 60_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with pytest.raises(UnreadablePhotoError, match="limit of 260,000,000 pixels"):
        decode(bytes(png), LIMITS)


def test_a_200_megapixel_jpeg_passes():
    assert decode(saved(Image.new("L", (16320, 12240), 90), "JPEG"), LIMITS, 336).size == (2040, 1530)


def test_other_limits(tmp_path):
    with pytest.raises(UnreadablePhotoError, match="times the other"):
        decode(Image.new("RGB", (1, 5000)), LIMITS)
    (tmp_path / "big.jpg").write_bytes(bytes(100))
    with pytest.raises(UnreadablePhotoError, match="limit of 99 bytes"):
        read_content(tmp_path / "big.jpg", replace(LIMITS, max_file_bytes=99))


@pytest.mark.skipif(os.name == "nt", reason="it makes a named pipe")
def test_a_real_folder(tmp_path, make_picture, caplog):
    decomposed = unicodedata.normalize("NFD", "çiğ.jpg")
    photos = [
        "a/1.JPG",
        "b/1.JPG",
        "b/deep/no_extension",
        "png_inside.jpg",
        "wrong.dat",
        decomposed,
        "ไก่.jpg",
    ]
    litter = ["__MACOSX/a/1.JPG", "a/._1.JPG", ".thumbnails/1.jpg"]
    for name in photos + litter:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        make_picture().save(tmp_path / name, "PNG")
    for name in (".DS_Store", "clip.mp4", "a/1.xmp", "damaged.jpg"):
        (tmp_path / name).write_bytes(b"\0\0\0\x18ftypmp42")
    (tmp_path / "b/loop").symlink_to(tmp_path)
    (tmp_path / "dangling.jpg").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.jpg")
    with caplog.at_level(logging.INFO, "metafood_nb"):
        found = find_photos([tmp_path, tmp_path / "a/1.JPG"])
    expected = [*photos, "damaged.jpg", "dangling.jpg", "pipe.jpg"]
    assert sorted(photo.name for photo in found) == sorted(str(tmp_path / name) for name in expected)
    assert "Skipped 6" in caplog.text
    with pytest.raises(UnreadablePhotoError):
        read_content(tmp_path / "pipe.jpg", LIMITS)


@pytest.mark.parametrize(
    ("inputs", "message"), [("missing", "does not exist"), ("", "empty"), ([], "no photos"), (3, "int")]
)
def test_bad_inputs(inputs, message):
    with pytest.raises(MetaFoodError, match=message):
        find_photos(inputs)

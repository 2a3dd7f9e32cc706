import base64
import io
import re

import pandas as pd
from PIL import Image

from metafood_nb.inputs.photos import Photo
from metafood_nb.settings import load_settings
from metafood_nb.views.gallery import gallery_fragment, gallery_page


def rows(*statuses, label="soup"):
    paths = [f"/home/someone/meals/{row}.jpg" for row in range(len(statuses))]
    return pd.DataFrame({"path": paths, "label": label, "confidence": 0.5, "status": statuses})


def thumbnails(page):
    found = re.findall(r'src="data:image/jpeg;base64,([^"]+)"', page)
    return [Image.open(io.BytesIO(base64.b64decode(each))) for each in found]


def test_doubtful_photos_come_first_each_with_its_own_picture():
    frame = rows("ok", "unknown", "unsure").set_axis([7, 7, 3])
    photos = [Photo(colour, Image.new("RGB", (40, 30), colour)) for colour in ("red", "lime", "blue")]
    page = gallery_page(frame, photos)
    assert re.findall(r"meals/(\d)", page) == ["2", "1", "0"]
    colours = [picture.getpixel((5, 5)) for picture in thumbnails(page)]
    assert [colour.index(max(colour)) for colour in colours] == [2, 1, 0]
    assert "someone" not in page


def test_a_long_gallery_is_cut_fairly_and_says_so():
    frame = pd.concat([rows(*["unsure"] * 50), rows("ok", "ok", label="rare")])
    page = gallery_page(frame, None, load_settings().updated({"gallery": {"page_photos": 10}}))
    assert page.count("<figure>") == 10 and page.count("<bdi>rare</bdi></b>") == 2
    assert "42 are not shown" in page and "42 not shown" in page
    many = rows(*["ok"] * 500, label=[f"dish {row}" for row in range(500)])
    assert gallery_fragment(many, None).count("<figure>") == 60


def test_text_stays_text_and_a_lost_photo_keeps_its_row(tmp_path):
    frame = rows("ok", "unreadable", label=["<script>{}</script>", None])
    frame = frame.assign(path=['"><img src=x>', "\x1b.jpg"], reason=["", "<b>empty"], confidence=[1, None])
    for render in (gallery_page, gallery_fragment):
        page = render(frame, [Photo.at(tmp_path / "gone.jpg")] * 2).encode().decode()
        assert "<script" not in page and "<img" not in page
        assert "&lt;script&gt;{}" in page and "&lt;b&gt;empty" in page
    assert "0 photos" in gallery_page(frame[:0], [])


def test_a_thumbnail_is_upright_and_carries_no_metadata(tmp_path):
    picture, exif = Image.new("RGB", (64, 64), "white"), Image.Exif()
    picture.paste("black", (0, 0, 32, 64))
    exif.update({0x0112: 6, 0x010F: "private"})  # turned a quarter; the camera's maker
    picture.save(tmp_path / "1.jpg", exif=exif, comment="private")
    (small,) = thumbnails(gallery_page(rows("ok"), [Photo.at(tmp_path / "1.jpg")]))
    assert small.getpixel((54, 10))[0] < 50 and small.getpixel((10, 54))[0] > 200
    assert not small.getexif() and "comment" not in small.info

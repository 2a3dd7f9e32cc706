"""The gallery, used in Chromium as a person would use it."""

import base64
import io
import random

import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

from metafood_nb.corrections.finding import checksum
from metafood_nb.inputs.decoding import PhotoLimits
from metafood_nb.inputs.labels import Label
from metafood_nb.inputs.photos import Photo
from metafood_nb.settings import read_section
from metafood_nb.views.counts import summary
from metafood_nb.views.gallery import gallery_fragment, gallery_page, picture_sides
from metafood_nb.views.tables import write_table
from metafood_nb.views.thumbnails import GallerySettings, thumbnail


def rows(*statuses, **columns):
    paths = [f"/home/someone/meals/{row}.jpg" for row in range(len(statuses))]
    answers = {"path": paths, "label": "soup", "confidence": 0.5, "status": statuses}
    rest = {"label_2": "stew", "confidence_2": 0.25, "reason": "", "correct_label": ""}
    return pd.DataFrame(answers | rest | columns)


def pictures(frame, size=(80, 40)):
    return [Photo(path, Image.new("RGB", size, "tomato")) for path in frame["path"]]


def opened(address):
    return Image.open(io.BytesIO(base64.b64decode(address.removeprefix("data:image/jpeg;base64,"))))


@pytest.fixture
def tab(chromium):
    """A tab that must make no request, and meet no error."""
    context = chromium.new_context(offline=True)
    tab, complaints = context.new_page(), []
    tab.on(
        "request",
        lambda asked: (
            asked.url.startswith("data:") or asked.is_navigation_request() or complaints.append(asked)
        ),
    )
    for event in ("console", "pageerror", "dialog"):  # a request that the page's policy blocks is logged
        tab.on(event, lambda complaint: complaints.append(complaint))
    yield tab
    context.close()
    assert not complaints


@pytest.fixture
def show(tab, tmp_path):
    def show(frame, photos=None, render=gallery_page, **options):
        (file := tmp_path / "gallery.html").write_text(render(frame, photos, **options), encoding="utf-8")
        tab.goto(file.as_uri())

    return show


@pytest.fixture
def save(tab, tmp_path):
    def save(within=tab):
        with tab.expect_download() as download:
            within.get_by_role("button", name="Save corrections").dispatch_event("click")
        download.value.save_as(file := tmp_path / "downloads" / download.value.suggested_filename)
        return file

    return save


def read(file):
    return pd.read_csv(file, dtype=str, keep_default_na=False)


def corrections(file):
    return read(file)["correct_label"].tolist()


def card(tab, name):
    return tab.locator(".card").filter(has_text=name)


def file_names(tab):
    return tab.locator(".card figcaption > :last-child").all_text_contents()


def counts(tab):
    links = tab.locator("#views button").evaluate_all("all => all.map(link => link.innerText.split('\\n'))")
    return {name: " ".join(count) for name, *count in links}


def press(tab, keys):
    for key in keys.split():
        tab.keyboard.press(key)


def test_corrections_made_in_the_page_are_the_labels_of_the_rerun(
    tab, save, metafood, dish_folders, tiny_backbone, tmp_path
):
    (labels := tmp_path / "labels.txt").write_text("borscht\nçorba\npesto\n", encoding="utf-8")
    classify = ["classify", dish_folders, "--labels", labels, "--backbone", tiny_backbone]
    assert metafood(*classify, "--out", tmp_path / "first.html")[0] == 0
    tab.goto((tmp_path / "first.html").as_uri())

    tab.get_by_role("searchbox").fill("dishes/corba/")
    tab.get_by_role("button", name="Select all").click()
    tab.get_by_label("The dish in the selected photos").fill("Çorba")
    press(tab, "Enter")
    tab.get_by_role("searchbox").fill("")
    card(tab, "pesto/1.jpg").click()
    tab.locator(".guess", has_text="borscht").click()
    press(tab, "Escape")
    card(tab, "pesto/2.jpg").click()
    press(tab, "t")
    tab.keyboard.type("green curry\n")
    press(tab, "Escape")
    card(tab, "pesto/3.jpg").click()
    press(tab, "f")
    tab.reload()
    file = save()

    wanted = {f"çorba/{copy}.jpg": "çorba" for copy in range(4)}
    wanted |= {"pesto/1.jpg": "borscht", "pesto/2.jpg": "green curry", "pesto/3.jpg": "not food"}
    paths, first = [str(dish_folders / name) for name in wanted], read(file).set_index("path")
    assert first["correct_label"][paths].tolist() == list(wanted.values())
    assert (first["correct_label"] != "").sum() == len(wanted)
    assert metafood(*classify, "--support", file, "--out", tmp_path / "second.csv")[0] == 0
    second = read(tmp_path / "second.csv").set_index("path").loc[paths]
    assert second["label"].tolist() == [*["çorba"] * 4, "borscht", "green curry", ""]
    assert second["status"].tolist() == [*["ok"] * 6, "unknown"]

    # Next week's page has the saved corrections, the one that was never saved, and a new photo.
    tab.get_by_label("Confirm dishes/borscht/0.jpg").click()
    Image.new("RGB", (64, 64), "blue").save(dish_folders / "new.jpg")
    assert metafood(*classify, "--keep", file, "--out", tmp_path / "third.html")[0] == 0
    tab.goto((tmp_path / "third.html").as_uri())
    assert tab.locator(".card img").count() == 13 and counts(tab)["Reviewed"] == "8"
    expect(card(tab, "pesto/2.jpg")).to_contain_text("green curry")


def test_an_earlier_correction_is_shown_by_its_meaning_and_saved_as_it_was_written(tab, show, save):
    written = ["B07", "ok", "Non-food", ""]
    show(rows(*["unsure"] * 4, correct_label=written), labels=[Label("mantı", extra={"code": "B07"})])
    assert tab.locator(".card:not(:has(.unsure)) b").all_text_contents() == ["soup", "mantı", "not food"]
    press(tab, "a c")
    assert corrections(save()) == [*written[:3], "soup"]
    show(rows("ok", correct_label="soup?"))
    expect(card(tab, "0.jpg")).to_contain_text("soup?")


def test_a_name_that_was_used_again_does_not_lend_its_picture_to_the_old_row(tab, show, tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "1.jpg")
    photo = Photo.at(tmp_path / "1.jpg")
    show(rows("ok", "ok", path=photo.name, label=["old", "new"], checksum=["a", checksum(photo)]), [photo])
    assert tab.locator(".card:has(img) b").all_text_contents() == ["new"]


def test_doubtful_photos_come_first_each_with_its_own_picture(tab, show):
    frame = rows("ok", "unknown", "unsure", reason=["", "not food", ""]).set_axis([7, 7, 3])
    colours = dict(zip(frame["path"], ("red", "lime", "blue"), strict=True))
    show(frame, [Photo(path, Image.new("RGB", (40, 30), colours[path])) for path in reversed(colours)])
    assert file_names(tab) == ["meals/2.jpg", "meals/1.jpg", "meals/0.jpg"]
    seen = [opened(image.get_attribute("src")).getpixel((5, 5)) for image in tab.locator(".card img").all()]
    assert [colour.index(max(colour)) for colour in seen] == [2, 1, 0]
    expect(card(tab, "1.jpg")).to_contain_text("not food")
    assert counts(tab) == {
        "All": "3",
        "Unsure": "1",
        "Unknown": "1",
        "Not reviewed": "3",
        "soup": "1 and 1 unsure",
    }


def test_every_photo_is_reached_by_scrolling_and_by_its_dish(tab, show):
    show(rows(*["unsure"] * 348, "ok", "ok", label=["soup"] * 348 + ["rare"] * 2))
    while tab.locator("#more").is_visible():
        drawn = tab.locator(".card").count()
        tab.locator(".card").last.scroll_into_view_if_needed()
        expect(tab.locator(".card")).not_to_have_count(drawn)
    assert file_names(tab) == [f"meals/{row}.jpg" for row in range(350)]
    tab.get_by_role("button", name="rare").click()
    assert file_names(tab) == ["meals/348.jpg", "meals/349.jpg"]


def test_a_review_by_keyboard_alone(tab, show, save):
    show(rows(*["unsure"] * 5, "unknown", "unreadable", "ok", "ok", "ok"), labels=[Label("Pilav")])
    press(tab, "f n c")  # no photo has the focus yet
    assert corrections(save()) == [""] * 10
    press(tab, "ArrowRight Enter Enter 2 f u n t")
    tab.keyboard.type("pilav\n")
    press(tab, "f c c ArrowRight Escape x ArrowRight ArrowRight Shift+X 2 c r")
    assert corrections(save()) == [
        "soup",
        "stew",
        "none",
        "Pilav",
        "not food",
        "none",
        "",
        "soup",
        "soup",
        "",
    ]
    assert counts(tab)["soup"] == "4" and counts(tab)["No dish"] == "3"


def test_a_decision_never_reaches_a_photo_that_left_the_view(tab, show, save):
    show(rows("ok", "ok", "ok"))
    press(tab, "a /")
    tab.keyboard.type("1.jpg")
    press(tab, "Escape f")
    assert corrections(save()) == ["", "not food", ""]


def test_a_double_click_opens_a_photo_and_decides_nothing(tab, show, save):
    show(rows(*["ok"] * 6))
    card(tab, "5.jpg").click()
    guess = tab.locator(".guess").last.bounding_box()
    press(tab, "Escape")
    tab.mouse.dblclick(guess["x"] + 100, guess["y"] + guess["height"] - 5)
    expect(tab.get_by_role("dialog")).to_be_visible()
    assert corrections(save()) == [""] * 6


def test_work_follows_an_unchanged_row_and_yields_to_a_changed_one(tab, show, save):
    show(rows("ok", "ok"))
    press(tab, "a n")
    show(rows("ok", "ok", "ok", correct_label=["", "stew", ""]))
    assert corrections(save()) == ["none", "stew", ""]


def test_two_tabs_share_their_work(tab, show, save):
    show(rows("ok", "ok"))
    other = tab.context.new_page()
    other.goto(tab.url)
    other.get_by_label("Confirm meals/1.jpg").click()
    expect(card(tab, "1.jpg")).to_contain_text("confirmed")
    assert corrections(save()) == ["", "soup"]


def test_without_storage_the_page_warns_and_still_saves(tab, show, save):
    tab.add_init_script("Storage.prototype.setItem = () => { throw new Error('full') }")
    show(rows("ok"))
    expect(tab.get_by_role("alert")).to_be_hidden()
    tab.get_by_label("Confirm meals/0.jpg").click()
    expect(tab.get_by_role("alert")).to_contain_text("not keeping your work")
    assert corrections(save()) == ["soup"]


AWKWARD = ["</script><img src=x>", "<!--<script>", "=1+1", "'@a", '-"a",b', "__proto__", "$script {}", "كبسة"]


@pytest.mark.parametrize("render", [gallery_page, gallery_fragment])
def test_text_stays_text_and_the_file_is_what_python_would_write(tab, show, save, tmp_path, render):
    draw = random.Random(0)
    paths = [f"{text}\x1b\r\n{row}.jpg".replace("/", "") for row, text in enumerate(AWKWARD)]
    frame = rows(*["ok"] * len(paths), path=paths, label=AWKWARD, confidence=[draw.random() for _ in paths])
    frame = frame.assign(**{"=code": draw.sample(AWKWARD, len(paths)), "grams": [None, *range(7)]})
    show(frame, [Photo(paths[0], tmp_path / "gone.jpg")], render=render)
    page = tab.frames[-1]
    assert sorted(page.locator(".card b").all_text_contents()) == sorted(AWKWARD)
    page.get_by_role("button", name="Select all").click()
    page.get_by_role("button", name="Confirm", exact=True).click()
    tab.reload()
    page = tab.frames[-1]
    card(page, "0.jpg").click()
    page.get_by_label("The dish in this photo").fill('+<b>"typed", too')
    press(tab, "Enter")
    assert page.locator("img").count() == 0
    write_table(frame.assign(correct_label=['+<b>"typed", too', *AWKWARD[1:]]), tmp_path / "expected.csv")
    assert save(page).read_bytes() == (tmp_path / "expected.csv").read_bytes()


def test_without_a_list_the_dishs_other_names_are_shown_and_found(tab, show):
    show(rows("ok", "ok", dish_id="manti", native=["mantı", "饺子"], cuisine=["Turkish", "Chinese"]))
    tab.get_by_role("searchbox").fill("chinese")
    assert file_names(tab) == ["meals/1.jpg"]
    card(tab, "饺子").click()
    assert tab.locator("#facts dd").all_text_contents() == ["manti", "饺子", "Chinese"]


def tray():
    boxes = {"x0": [0.25, 0.5, 0], "y0": [0, 0.5, 0], "x1": [0.5, 1, 1], "y1": [0.75, 1, 1]}
    paths, labels = ["a.jpg", "a.jpg", "b.jpg"], ["soup", "rice", "rice"]
    return rows("ok", "unsure", "ok", path=paths, label=labels, checksum=["aa", "aa", "bb"], **boxes)


def test_an_unknown_part_of_a_meal_has_its_box_until_it_is_named(tab, show):
    show(tray().assign(status=["ok", "unknown", "ok"]), pictures(tray()))
    card(tab, "a.jpg").click()
    assert tab.locator("#large .box").all_text_contents() == ["soup", "unknown"]
    press(tab, "2")
    assert tab.locator("#large .box").all_text_contents() == ["soup", "stew"]


def test_dishes_are_counted_removed_and_added(tab, show, save):
    show(tray(), pictures(tray()))
    assert counts(tab) == {
        "All": "2",
        "Unsure": "1",
        "Not reviewed": "2",
        "rice": "1 and 1 unsure",
        "soup": "1",
    }
    card(tab, "a.jpg").click()
    tab.get_by_role("button", name="Remove this dish").click()  # the unsure one is chosen first
    assert tab.locator("#large .box").all_text_contents() == ["soup"]
    tab.get_by_label("The dish in this photo").fill("bread")
    tab.get_by_role("button", name="Add", exact=True).click()
    press(tab, "d")
    tab.keyboard.type("tea\n")
    press(tab, "ArrowDown n c")  # takes the bread back
    tab.reload()
    saved = read(save())[["path", "label", "correct_label", "checksum"]].to_numpy().tolist()
    assert saved[:3] == [
        ["a.jpg", "soup", "soup", "aa"],
        ["a.jpg", "rice", "none", "aa"],
        ["a.jpg", "", "tea", "aa"],
    ]
    assert saved[3:] == [["b.jpg", "rice", "", "bb"]]
    assert [counts(tab).get(dish) for dish in ("rice", "tea", "bread")] == ["1", "1", None]
    counted = summary(save(), depth=0)
    assert dict(zip(counted["label"], counted["dishes"], strict=True)) == {"rice": 1, "soup": 1, "tea": 1}


@pytest.mark.parametrize(
    ("width", "size"), [(390, (80, 40)), (390, (30, 90)), (1280, (80, 40)), (1280, (30, 90))]
)
def test_a_photo_opens_large_and_whole_with_its_boxes_in_place(tab, show, width, size):
    tab.set_viewport_size({"width": width, "height": 800})
    show(tray().assign(label_2="long" * 40), pictures(tray(), size))
    assert tab.evaluate("document.documentElement.scrollWidth") == width
    card(tab, "a.jpg").click()
    tab.wait_for_selector("#large .frame[style]")
    image, box = (tab.locator(f"#large {part}").first.bounding_box() for part in ("img", ".box"))
    assert image["width"] / image["height"] == pytest.approx(size[0] / size[1], rel=0.01)
    assert max(image["width"], image["height"]) > 300
    expect(tab.locator("#large img")).to_be_in_viewport(ratio=0.99)
    corner = [(box[at] - image[at]) / image[side] for at, side in (("x", "width"), ("y", "height"))]
    extent = [box[side] / image[side] for side in ("width", "height")]
    assert corner + extent == pytest.approx([0.25, 0, 0.25, 0.75], abs=0.01)
    assert tab.locator(".panel").evaluate("panel => panel.scrollWidth <= panel.clientWidth")


def test_no_photos_make_an_empty_gallery(tab, show):
    show(rows("ok")[:0])
    press(tab, "ArrowRight a c u")
    expect(tab.locator("#showing")).to_have_text("All: 0 photos")


def test_pictures_share_the_pages_pixels_and_the_doubtful_get_more():
    settings, draw = read_section(GallerySettings), random.Random(0)
    for count in (1500, 5000, 20000):
        doubtful = [True, False, *(draw.random() < 0.2 for _ in range(count))]
        sides = picture_sides(doubtful, 400, settings)
        assert 0.98 * 400e6 < sum(side**2 for side in sides) <= 400e6 and sides[0] > sides[1]
    assert picture_sides([False], 400, settings) == [settings.largest_side]
    assert set(picture_sides([False] * 1000, 1, settings)) == {settings.smallest_side}


def test_a_thumbnail_is_upright_and_uncropped_and_carries_no_metadata(tmp_path):
    picture, exif = Image.new("RGB", (640, 320), "white"), Image.Exif()
    picture.paste("black", (0, 0, 320, 320))
    exif.update({0x0112: 6, 0x010F: "private"})  # turned a quarter; the camera's maker
    picture.save(tmp_path / "1.jpg", exif=exif, comment="private")
    small = opened(thumbnail(Photo.at(tmp_path / "1.jpg"), 100, read_section(PhotoLimits)))
    assert small.size == (50, 100) and small.getpixel((45, 10))[0] < 50 and small.getpixel((5, 90))[0] > 200
    assert not small.getexif() and "comment" not in small.info

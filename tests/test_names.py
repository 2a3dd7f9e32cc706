import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metafood_nb.knowledge import names
from metafood_nb.knowledge.names import display_name, jaccard, normalise, normalise_all

KEYS = [names.spelling_key, names.number_key, names.word_set_key, names.sound_key, names.rough_key]
quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("KISIR", "kısır"),
        ("İçli_Köfte", "icli kofte"),
        ("Đậu phụ", "dau phu"),
        ("gołąbki", "GOLABKI"),
        ("smørrebrød", "smorrebrod"),
        ("ｐｈｏ", "phở"),
        ("pho\u031b\u0309", "phở"),
        ("ΜΟΥΣΑΚΑΣ", "μουσακάς"),
        ("حُمُّص", "حمص"),
    ],
)
def test_style_is_ignored(a, b):
    assert normalise(a) == normalise(b)


@pytest.mark.parametrize(("a", "b"), [("ข้าว", "ข่าว"), ("पूरी", "परी"), ("パン", "ハン"), ("чай", "чаи")])
def test_marks_that_carry_meaning_stay(a, b):
    assert normalise(a) == a != normalise(b)


def test_jaccard_counts_words():
    assert jaccard("Red lentil soup", "soup, lentil (green)") == 2 / 4


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("03_pad_thai", "pad thai"),
        ("001.Pad_Thai", "Pad Thai"),
        ("12lahmacun", "lahmacun"),
        ("Class1_pizza", "pizza"),
        ("03饺子", "饺子"),
        ("bún riêu 15.000VND", "bún riêu"),
        ("Lahmacun - ₺45,50", "Lahmacun"),
        ("Nasi goreng Rp 25.000", "Nasi goreng"),
        ("Samosa Rs. 20/-", "Samosa"),
        ("Phở 12.50", "Phở"),
        ("宫保鸡丁 28元", "宫保鸡丁"),
        ("Пельмени 250 г", "Пельмени"),
        ("Baklava (1 kg)", "Baklava"),
        ("baklava500g", "baklava"),
        ("SKU-1234 baklava #2", "baklava"),
        ("baklava_001", "baklava"),
        ("2x samosa", "samosa"),
        ("GaiYang", "Gai Yang"),
    ],
)
def test_display_names_lose_what_is_not_the_name(label, name):
    assert display_name(label) == name


@pytest.mark.parametrize(
    "label",
    ["Chicken 65", "7up cake", "McFlurry", "Çiğ Köfte", "gado-gado", "pho (beef)", "BLT", "42", "{}", "$5"],
)
def test_display_names_keep_the_rest(label):
    assert display_name(label) == label


@quick
@given(st.lists(st.text(max_size=20), min_size=1, max_size=4))
def test_keys_of_many_names_are_the_keys_of_each(texts):
    canonical = normalise_all(texts)
    assert canonical == [normalise(text) for text in texts]
    for key in KEYS:
        assert key("\n".join(canonical)).split("\n") == [key(text) for text in canonical]


@quick
@given(st.text(min_size=1, max_size=30))
def test_a_label_always_has_a_display_name(label):
    assert display_name(label)

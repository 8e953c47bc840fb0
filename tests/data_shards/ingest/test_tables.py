import pytest

from data_shards.errors import InputError
from tests.data_shards.raw_datasets import counts, pairing, plain, shard, write_pairs

PAIRS = [(f"a/é {n}.png", f"b/{9 - n}.png") for n in range(4)]


def table(tmp_path, text, name="pairs.csv"):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("hazy,clear\n", "{0},{1}\n"),
        ("\ufeffGT Path;Input\r\n", '"{1}";"{0}"\r\n\r\n'),
        ("My pairs\n\nid\thazy_image\thaze_level\tground_truth\n", "7\t {0} \t3\t./{1}\n"),
    ],
)
def test_a_csv_gives_the_pairs_that_it_lists(tmp_path, header, row):
    write_pairs(tmp_path, PAIRS)
    assert pairing(shard(table(tmp_path, header + "".join(row.format(*pair) for pair in PAIRS)))) == dict(
        PAIRS
    )


def test_a_csv_without_a_header_is_read_by_its_paths(tmp_path):
    write_pairs(tmp_path, plain(3))
    text = "".join(f"{clear},{hazy}\n".replace("/", "\\") for hazy, clear in plain(3))
    assert pairing(shard(table(tmp_path, text))) == dict(plain(3))


@pytest.mark.parametrize("splits", [["Train", "train", "validation", "test"], ["test"] * 4])
def test_a_csv_sets_splits(tmp_path, splits):
    write_pairs(tmp_path, PAIRS)
    rows = "".join(f"{hazy},{clear},{split}\n" for (hazy, clear), split in zip(PAIRS, splits, strict=True))
    manifest = shard(table(tmp_path, "hazy,clear,split\n" + rows))
    assert [pair.split for pair in manifest.pairs] == [
        split.lower().removesuffix("idation") for split in splits
    ]


def test_a_csv_joins_photos_into_scenes(tmp_path):
    write_pairs(tmp_path, PAIRS)
    rows = "".join(f"{hazy},{clear},{n // 2}\n" for n, (hazy, clear) in enumerate(PAIRS))
    assert counts(shard(table(tmp_path, "hazy,clear,scene\n" + rows))) == (2, 2, 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "first line `hazy,clear`"),
        ("a/é 0.png,b/9.png\n", "first line `hazy,clear`"),
        ("hazy,clear\n", "lists no pairs"),
        ("hazy,input,clear\n", "line 1: hazy, input"),
        ("hazy,clear\na/é 0.png\n", "line 2: a path is missing"),
        ("hazy,clear\na/é 0.png,b/9.png\n\na/é 0.png,b/8.png\n", "line 4: .* listed earlier"),
        ("hazy,clear,split\na/é 0.png,b/9.png,tset\n", "line 2: unknown split 'tset'"),
        ("hazy,clear\na/é 0.png,b/9.png\na/lost.png,b/8.png\n", "a/lost.png: it cannot be read"),
    ],
)
def test_a_faulty_csv_of_pairs_is_refused(tmp_path, text, message):
    write_pairs(tmp_path, PAIRS)
    with pytest.raises(InputError, match=message):
        shard(table(tmp_path, text))


def test_own_splits_replace_the_datasets_and_carry_a_scene_along(tmp_path):
    pairs = [*plain(4, "train/"), *plain(1, "test/"), ("train/hazy/s101_2.png", "train/gt/s101.png")]
    root = write_pairs(tmp_path / "data", pairs)
    own = table(tmp_path, "image,split\ntrain/hazy/s101.png,test\ngt/S102.png,val\n")
    held = {
        pair.hazy.path: pair.split for pair in shard(root, splits=str(own)).pairs if pair.split != "train"
    }
    assert held == {
        "train/hazy/s101.png": "test",
        "train/hazy/s101_2.png": "test",
        "train/hazy/s102.png": "val",
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image\ns101.png\n", "first line `image,split`"),
        ("image,split\nlost.png,val\n", "line 2: the dataset has no lost.png"),
        ("image,split\ns100.png,val\n", "line 2: s100.png could mean"),
        ("image,split\nhazy/s101.png,val\ngt/s101.png,test\n", "line 3: .* already in val"),
    ],
)
def test_a_faulty_csv_of_splits_is_refused(tmp_path, text, message):
    root = write_pairs(tmp_path / "data", plain(4, "train/") + plain(1, "test/"))
    with pytest.raises(InputError, match=message) as caught:
        shard(root, splits=str(table(tmp_path, text)))
    assert caught.value.field == ("splits",)

import json
import shutil

import cv2
import pytest

from data_shards.common.progress import silent
from data_shards.detection.reading import is_detection_set, read_photos
from data_shards.detection.splits import group_scenes, split_scenes
from data_shards.errors import InputError
from tests.detection_sets import write_coco, write_voc


def boxes(path):
    return {photo.sha256: photo.boxes for photo in read_photos(path, silent)[0]}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_voc_coco_and_zips_of_them_give_the_same_boxes(tmp_path):
    truth = write_voc(voc := tmp_path / "voc", 3)
    shutil.copytree(voc / "JPEGImages", tmp_path / "coco/val2017")
    write_coco(file := tmp_path / "coco/annotations/instances_val2017.json", truth)
    left, top, *_ = truth["p0"]["car"]
    assert read_photos(voc, silent)[0][0].boxes[0][:5] == ("car", left, top, 24, 20)
    shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "voc")
    for path in (tmp_path / "coco", file, tmp_path / "packed.zip"):
        assert is_detection_set(path)
        assert boxes(path) == boxes(voc)
    assert not is_detection_set(voc / "JPEGImages")

    shutil.copy(file, file.with_name("other.json"))
    with pytest.raises(InputError, match="several COCO files"):
        boxes(tmp_path / "coco")
    assert boxes(file) == boxes(voc)


def test_files_as_other_tools_save_them_read_the_same(tmp_path):
    write_voc(tmp_path, 3)
    expected = boxes(tmp_path)
    first, second, third = sorted(tmp_path.glob("Annotations/*"))
    first.write_text(first.read_text(), encoding="utf-16")
    second.write_text("\n" + second.read_text().replace("<name>", "<name>\r\n "), encoding="utf-8-sig")
    third.rename(third.with_name("P2.XML"))
    shutil.copytree(tmp_path / "JPEGImages", tmp_path / "SegmentationClass")
    assert boxes(tmp_path) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</annotation>", "", "p0.xml: it is not readable XML"),
        ("<xmin>", "<xmin>1,", "xmin is '1,"),
        ("<xmin>", "<xmin>9", "is empty, or outside the photo"),
        ("<width>96", "<width>192", "upright it is 96x64, but Annotations/p0.xml is for 192x64"),
        ("<name>car", "<name>", "has no class name"),
    ],
)
def test_every_fault_is_named_at_once(tmp_path, old, new, message):
    write_voc(tmp_path, 4)
    edit(tmp_path / "Annotations/p0.xml", old, new)
    (tmp_path / "JPEGImages/p1.png").unlink()
    (tmp_path / "JPEGImages/p2.png").write_bytes(b"")
    with pytest.raises(InputError, match="has 3 fault") as refusal:
        boxes(tmp_path)
    for part in (message, "p1.xml: its photo, p1.jpg, is missing", "p2.png: it is not a readable image"):
        assert part in str(refusal.value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 99}, "annotations.0 refers to an image or a category that is not listed"),
        ({"bbox": [1, 2, 3]}, "annotations.0.bbox"),
        ({"bbox": [0.1, 0.2, 0.3, 0.3]}, "fractions of the photo"),
    ],
)
def test_a_bad_coco_file_is_refused(tmp_path, change, message):
    write_coco(file := tmp_path / "boxes.json", write_voc(tmp_path, 1))
    content = json.loads(file.read_text())
    file.write_text(json.dumps(content | {"annotations": [content["annotations"][0] | change]}))
    with pytest.raises(InputError, match=message):
        boxes(file)


def test_a_photo_and_its_copy_stay_on_one_side_of_the_split(tmp_path):
    write_voc(tmp_path, 9)
    cv2.imwrite(str(tmp_path / "JPEGImages/copy.jpg"), cv2.imread(str(tmp_path / "JPEGImages/p0.png")))
    shutil.copy(tmp_path / "Annotations/p0.xml", tmp_path / "Annotations/copy.xml")
    scenes = group_scenes(read_photos(tmp_path, silent)[0])
    assert sorted(map(len, scenes)) == [1] * 8 + [2]
    splits = split_scenes(scenes, None, None)
    assert (len(splits["val"]), splits["val"] + splits["test"]) == (5, scenes)
    assert split_scenes(scenes, None, 0) == {"val": scenes, "test": []}
    with pytest.raises(InputError, match="only 9 scene"):
        split_scenes(scenes, 8, 2)

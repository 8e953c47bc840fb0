import csv
import json
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import PIL.Image
import PIL.ImageCms
import pytest
import skimage.data
import torch

import sweeps
from data_shards.common import extras
from data_shards.errors import InputError
from lightning_modules.networks.building import build_model, resolve_model
from lightning_modules.weights.checkpoints import save_checkpoint

PHOTO = skimage.data.chelsea()[::4, ::4] // 2 + 100


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in/trip").mkdir(parents=True)
    PIL.Image.fromarray(PHOTO).save("in/a.png")
    PIL.Image.fromarray(PHOTO[:, :50]).save("in/trip/=b.JPG")


def saved(**description):
    description = resolve_model(description)
    dehazer = build_model(description).eval()
    checkpoint = {"model": description, "weights": dehazer.state_dict(), "step": 1, "seconds": 0}
    save_checkpoint({**checkpoint, "delivered": {}}, Path("model.pt"))
    return dehazer


def pixels(path):
    return np.asarray(PIL.Image.open(path).convert("RGB")).astype(int)


def as_batch(image):
    return torch.tensor(image).permute(2, 0, 1)[None] / 255


def names(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


@torch.no_grad()
def test_the_output_and_the_maps_are_the_networks():
    network = saved(name="dncnn_vi", depth=2, width=4)
    sweeps.dehaze("model.pt", "in/a.png", "out", maps=True, side_by_side=True)
    maps, output = network.maps(as_batch(PHOTO)), network(as_batch(PHOTO))
    for name, expected in {"a": output, "a_depth": maps.depth, "a_transmission": maps.transmission}.items():
        levels = 255 * expected[0].clamp(0, 1).permute(1, 2, 0).numpy()
        assert np.abs(pixels(f"out/{name}.png") - levels).max() < 0.51
    assert (pixels("out/a_side_by_side.png") == np.hstack([PHOTO, pixels("out/a.png")])).all()


@pytest.mark.parametrize("name", ["x.jpeg", "x.bmp", "x.TIF", "x.webp", "x.ppm"])
def test_each_type_is_written_as_its_name_says(name):
    sweeps.dehaze("identity", "in/a.png", name)
    assert PIL.Image.open(name).format == PIL.Image.registered_extensions()[Path(name).suffix.lower()]
    assert np.abs(pixels(name) - PHOTO).mean() < 2


def test_a_phone_photo_comes_out_upright_with_its_colour_profile():
    exif, profile = (
        PIL.Image.Exif(),
        PIL.ImageCms.ImageCmsProfile(PIL.ImageCms.createProfile("sRGB")).tobytes(),
    )
    exif[0x0112] = 6
    PIL.Image.fromarray(np.rot90(PHOTO)).save("turned.jpg", exif=exif, icc_profile=profile, quality=95)
    sweeps.dehaze("identity", "turned.jpg", "out")
    written = PIL.Image.open("out/turned.jpg")
    assert np.abs(np.asarray(written).astype(int) - PHOTO).mean() < 3
    assert (written.getexif().get(0x0112), written.info["icc_profile"]) == (None, profile)


def test_an_unreadable_photo_is_named_and_the_others_are_done(hazesweep):
    Path("in/0.png").write_bytes(Path("in/a.png").read_bytes()[:200])
    Path("in/c.heic").write_text("x")
    result = hazesweep("dehaze", "dcp", "in", "out", "--format", "json")
    assert (result.status, names("out")) == (1, ["a.png", "trip/=b.JPG"])
    assert "in/0.png was not dehazed: it is truncated" in result.err
    assert "c.heic" in json.loads(result.out)["notes"][0]
    assert hazesweep("dehaze", "dcp", "in/0.png", "out").status == 2


def test_a_video_that_cannot_be_opened_does_not_stop_the_folder():
    Path("in/0.mp4").symlink_to("gone.mp4")
    result = sweeps.dehaze("identity", "in", "out")
    assert [each.input.name for each in result.failed] == ["0.mp4"]
    assert names("out") == ["a.png", "trip/=b.JPG"]


def test_nothing_is_overwritten_unasked_and_an_input_never():
    Path("out").mkdir()
    Path("out/a.png").write_text("mine")
    Path("link").symlink_to("in")
    with pytest.raises(InputError, match="--overwrite"):
        sweeps.dehaze("dcp", "in", "out")
    assert (names("out"), Path("out/a.png").read_text()) == (["a.png"], "mine")
    for source, out in (("in", "in"), ("in", "link"), ("in/a.png", "in"), ("in/a.png", "link/a.png")):
        with pytest.raises(InputError, match="is an input"):
            sweeps.dehaze("dcp", source, out, overwrite=True)
    sweeps.dehaze("identity", "in", "out", overwrite=True)
    assert (pixels("out/a.png") == PHOTO).all()


def test_outputs_inside_the_input_folder_are_not_dehazed_again():
    for _ in range(2):
        assert len(sweeps.dehaze("identity", "in", "in/out", overwrite=True).outputs) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("dcp nowhere out", "no file or folder nowhere"),
        ("dcp in out.png", "OUT must be one too"),
        ("dcp in/a.png out.gif", "cannot be written as out.gif"),
        ("dcp in/a.png in/a.png/out", "is a file, where a folder"),
        ("dcp in out --tile 5", "--tile 5 is too small"),
        ("clahe in out --maps", "no depth or transmission"),
        ("dcp in out --classes", "only a routed model"),
        ("dcp in out --side-by-side", "two outputs would both be called"),
        ("gunet in out", "needs training"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(arguments, cause, hazesweep):
    PIL.Image.fromarray(PHOTO).save("in/a.jpg")
    result = hazesweep("dehaze", *arguments.split())
    assert (result.status, cause in result.err, Path("out").exists()) == (2, True, False)


def test_tiling_is_reported(hazesweep):
    saved(name="antn", width=4)
    PIL.Image.fromarray(skimage.data.chelsea()).save("in/large.png")
    result = hazesweep("dehaze", "model.pt", "in", "out", "--tile", 256, "--maps")
    assert result.out.count("tiled") == 1
    assert "in/large.png (451x300) was tiled, at up to 256" in result.out
    assert pixels("out/large.png").shape == pixels("out/large_transmission.png").shape == (300, 451, 3)


def test_a_routed_model_gives_each_images_class_and_confidence():
    network = saved(name="routed", mild="dcp", dense="aod_net", width=4)
    Path("in/trip/=b.JPG").rename("in/=b.JPG")
    sweeps.dehaze("model.pt", "in", "out", classes=True)
    second, first = csv.DictReader(Path("out/classes.csv").read_text().splitlines())
    confidence, index = network.classifier(as_batch(PHOTO))[0].softmax(0).max(0)
    assert (first["image"], first["class"]) == ("a.png", ["none", "mild", "dense"][index])
    assert float(first["confidence"]) == pytest.approx(confidence.item(), abs=1e-4)
    assert second["image"] == "'=b.JPG"


def film(path, image, codec="libx264", sound=None, rotation=0):
    with av.open(path, "w") as container:
        video = container.add_stream(codec, Fraction(30000, 1001), {"crf": "10"})
        context = video.codec_context
        context.height, context.width, context.pix_fmt = *image.shape[:2], "yuv444p"
        video.set_display_rotation(rotation)
        if sound:
            audio = container.add_stream(sound, 48000, layout="mono")
            wave = av.AudioFrame.from_ndarray(np.sin(np.arange(9600, dtype="f")[None] / 9), "flt", "mono")
            wave.sample_rate, wave.pts = 48000, 0
            container.mux([*audio.encode(wave), *audio.encode()])
        for index in range(6):
            container.mux(video.encode(av.VideoFrame.from_ndarray(image + np.uint8(5 * index), "rgb24")))
        container.mux(video.encode())


def sound_and_times(path):
    with av.open(path) as container:
        sound = [bytes(packet) for packet in container.demux(audio=0)]
    with av.open(path) as container:
        return sound, sorted(round(frame.time, 2) for frame in container.decode(video=0))


@pytest.mark.parametrize(
    ("name", "codec", "sound"),
    [("v.MP4", "libx264", "aac"), ("v.webm", "libvpx-vp9", "libopus"), ("v.avi", "libx264", "pcm_s16le")],
)
def test_a_video_keeps_its_odd_size_frames_timing_and_sound(name, codec, sound):
    film(name, PHOTO, codec, sound)
    sweeps.dehaze("identity", name, "out", side_by_side=True)
    capture = cv2.VideoCapture(f"out/{name}")
    for index in range(6):
        assert np.abs(capture.read()[1][..., ::-1].astype(int) - PHOTO - 5 * index).mean() < 4
    assert not capture.read()[0]
    for written in Path("out").iterdir():
        assert sound_and_times(written) == sound_and_times(name)


def test_a_portrait_video_comes_out_as_a_player_shows_it():
    film("v.mov", PHOTO[:74, :112], rotation=90)
    sweeps.dehaze("identity", "v.mov", "w.mp4")
    shown, written = (cv2.VideoCapture(name).read()[1].astype(int) for name in ("v.mov", "w.mp4"))
    assert written.shape == (112, 74, 3)
    assert np.abs(written - shown).mean() < 4


def test_a_damaged_video_is_named_and_leaves_no_file():
    Path("in/v.mp4").write_text("not a video")
    (failure,) = sweeps.dehaze("identity", "in", "out").failed
    assert (failure.input.name, names("out")) == ("v.mp4", ["a.png", "trip/=b.JPG"])


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    Path("v.mp4").touch()
    with pytest.raises(InputError, match=r"\.\[video\]"):
        sweeps.dehaze("dcp", "v.mp4", "out")
    with pytest.raises(InputError, match=r"\.\[onnx\]"):
        sweeps.export("dcp", "out")


def test_a_panorama_too_wide_for_webp_is_named(tmp_path):
    PIL.Image.new("RGB", (16384, 2)).save(tmp_path / "wide.png")
    with pytest.raises(InputError, match="16,383"):
        sweeps.dehaze("identity", tmp_path / "wide.png", tmp_path / "wide.webp")

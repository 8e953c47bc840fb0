"""Rewrites a video's frames, keeping their timestamps and the audio."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, cast

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.video.reformatter import ColorRange, Colorspace

from data_shards.common.files import replacing
from data_shards.common.progress import Progress
from data_shards.errors import InputError
from data_shards.images.decoding import MAX_PIXELS, Image
from sweeps.deployment.inputs import CONTAINERS

# A playlist under a video's name would make FFmpeg open other files or addresses.
_READING = {"format_whitelist": "avi,matroska,mov"}


def rewrite_video(
    source: Path, targets: Sequence[Path], render: Callable[[Image], Sequence[Image]], progress: Progress
) -> None:
    """`render` turns each upright frame into one frame for each target."""
    try:
        with ExitStack() as stack:
            reader = stack.enter_context(_opened(source))
            if not reader.streams.video:
                raise InputError("it holds no video")
            targets[0].parent.mkdir(parents=True, exist_ok=True)
            writers = []
            for target in targets:
                file, kind = stack.enter_context(replacing(target)), CONTAINERS[target.suffix.lower()]
                writers.append(_Writer(stack.enter_context(av.open(file, "w", kind)), reader))
            _copy(reader, writers, render, progress)
    except av.FFmpegError as error:
        if isinstance(error, OSError):
            raise
        raise InputError(f"it is not a readable video ({error.strerror})") from None


def _opened(source: Path) -> InputContainer:
    try:
        return av.open(str(source.absolute()), container_options=_READING)
    except OSError as error:  # Unlike a failure to write, this concerns one input only.
        raise InputError(f"it cannot be read ({error.strerror})") from None


class _Writer:
    def __init__(self, container: OutputContainer, reader: InputContainer) -> None:
        self._container, self._original = container, reader.streams.video[0]
        codec = "libvpx-vp9" if container.format.name == "webm" else "libx264"
        rate = self._original.guessed_rate or 25
        self._video = cast(av.VideoStream, container.add_stream(codec, rate, {"crf": "18"}))
        try:
            self._sounds = {
                sound.index: container.add_stream_from_template(sound) for sound in reader.streams.audio
            }
        except ValueError:
            raise InputError(
                "its sound does not fit that type of file. Give OUT the input's extension"
            ) from None
        # Nothing can be written until the first frame gives the size.
        self._early: list[Any] | None = []

    def write_frame(self, pixels: Image, like: av.VideoFrame) -> None:
        if self._early is not None:
            self._start(pixels.shape[0], pixels.shape[1], like)
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(
            format=self._video.codec_context.pix_fmt,
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )
        if self._container.format.name != "avi":  # AVI stores no timestamps.
            frame.pts, frame.time_base = like.pts, like.time_base
        self._container.mux(self._video.encode(frame))

    def _start(self, height: int, width: int, like: av.VideoFrame) -> None:
        codec = self._video.codec_context
        codec.height, codec.width = height, width
        # More players support yuv420p, but it needs an even height and width.
        codec.pix_fmt = "yuv444p" if height % 2 or width % 2 else "yuv420p"
        codec.colorspace, codec.color_range = Colorspace.ITU709, ColorRange.MPEG
        original = self._original.codec_context
        codec.color_primaries, codec.color_trc = original.color_primaries, original.color_trc
        if self._container.format.name != "avi" and like.time_base:
            codec.time_base = like.time_base
        if aspect := self._original.sample_aspect_ratio:
            codec.sample_aspect_ratio = 1 / aspect if _quarter_turns(like) % 2 else aspect
        early, self._early = self._early, None
        self._container.mux(early or [])

    def write_sound(self, packet: Any, index: int) -> None:
        # Muxing empties a packet, and every writer needs it.
        copy = av.Packet(bytes(packet))
        copy.stream = self._sounds[index]
        for name in ("time_base", "pts", "dts", "duration", "is_keyframe"):
            setattr(copy, name, getattr(packet, name))
        (self._container.mux if self._early is None else self._early.append)(copy)

    def finish(self) -> None:
        self._container.mux(self._video.encode())


def _copy(
    reader: InputContainer,
    writers: Sequence[_Writer],
    render: Callable[[Image], Sequence[Image]],
    progress: Progress,
) -> None:
    video, done = reader.streams.video[0], 0
    if video.codec_context.width * video.codec_context.height > MAX_PIXELS:
        raise InputError(f"its frames are over the limit of {MAX_PIXELS // 10**6} megapixels")
    total = video.frames or round((reader.duration or 0) / av.time_base * (video.guessed_rate or 0))
    for packet in reader.demux(video, *reader.streams.audio):
        if isinstance(packet.stream, av.AudioStream):
            for writer in writers if packet.size else ():
                writer.write_sound(packet, packet.stream.index)
            continue
        for frame in cast(list[av.VideoFrame], packet.decode()):
            upright = np.rot90(frame.to_ndarray(format="rgb24"), _quarter_turns(frame))
            for writer, pixels in zip(writers, render(np.ascontiguousarray(upright, np.uint8)), strict=True):
                writer.write_frame(pixels, frame)
            done += 1
            progress("Frames", done, max(total, done + 1))
    if not done:
        raise InputError("it holds no frames")
    progress("Frames", done, done)
    for writer in writers:
        writer.finish()


def _quarter_turns(frame: av.VideoFrame) -> int:
    return round(frame.rotation / 90)

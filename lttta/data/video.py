"""A video file, as a pool with one row a frame."""

import os
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from lttta.data.geometry import Geometry
from lttta.data.images import Unreadable
from lttta.data.pools import Pool, writable
from lttta.errors import InputError, require_extra

SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
    *(".wmv", ".flv", ".3gp", ".ogv", ".h264", ".264", ".h265", ".hevc", ".mjpeg", ".mjpg", ".y4m"),
)
# A frame this near is reached sooner by decoding on than by seeking.
NEAR = 64


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and path.is_file()


class Frames:
    """Decodes in order, and seeks only to jump.

    Attributes:
        stamps: Each frame's time stamp. In a file that has none to trust, its number instead.
        size: The height and width of the latest frame.
    """

    def __init__(self, file: Path) -> None:
        require_extra("video", "A video", "av")
        import av

        self.file, stamps = file, array("q")
        try:
            with self._open() as container:
                video = container.streams.best("video")
                for packet in container.demux(video) if video else ():
                    if packet.size and not packet.is_discard:
                        stamps.append(packet.pts or 0)
                if not stamps:
                    raise InputError(f"{file} holds no frames. Give another video.")
                self.stamps = np.unique(stamps)
                # AVI numbers its frames as they are stored, which is not as they are shown.
                self.seeks = len(self.stamps) == len(stamps) and container.format.name != "avi"
                self.tick = float(video.time_base if self.seeks else 1 / video.guessed_rate)
        except av.FFmpegError as error:
            raise InputError(
                f"{file} is cut short, damaged or no video ({error.strerror}). Copy it again."
            ) from error
        self.stamps = self.stamps if self.seeks else np.arange(len(stamps))
        self._frames: Iterator[tuple[int, Any]] = iter(())
        self._held: tuple[int, Any] | None = None
        self._row = len(self.stamps)

    def image(self, row: int) -> Image.Image:
        """Upright RGB."""
        wanted = int(self.stamps[row])
        if row < self._row or self.seeks and row > self._row + NEAR:
            self._frames, self._held = self._decode(row), None
        self._row = row
        while self._held is None or self._held[0] < wanted:
            self._held = next(self._frames, (2**63, None))
        stamp, frame = self._held
        if stamp != wanted:
            raise Unreadable("the frame is damaged")
        image = frame.to_image().rotate(frame.rotation, expand=True)
        self.size = image.height, image.width
        return image

    def _open(self) -> Any:
        import av

        # A file may be a playlist in disguise, and must not reach out.
        path, local = str(self.file.absolute()), {"protocol_whitelist": "file"}
        try:
            return av.open(path, container_options=local)
        except UnicodeDecodeError:
            # Only PyAV before 19 minds a tag's encoding, or has this option.
            lenient: dict[str, Any] = {"metadata_errors": "ignore"}
            return av.open(path, container_options=local, **lenient)

    def _decode(self, row: int) -> Iterator[tuple[int, Any]]:
        """From that row or before it. Some containers seek past the mark, so it backs off."""
        back = 0
        while True:
            frames = self._decode_from(start := max(0, row - back) * self.seeks)
            first = next(frames, None)
            if not start or first is not None and first[0] <= self.stamps[row]:
                break
            back = 2 * back + NEAR
        yield from [first] if first else []
        yield from frames

    def _decode_from(self, row: int) -> Iterator[tuple[int, Any]]:
        import av

        with self._open() as container:
            video, number = container.streams.best("video"), 0
            if row:
                container.seek(int(self.stamps[row]), stream=video)
            for packet in container.demux(video):
                try:
                    frames = packet.decode()
                except av.FFmpegError:
                    frames, number = [], number + 1
                for frame in frames:
                    yield (frame.pts or 0) if self.seeks else number, frame
                    number += 1


class VideoPool(Pool):
    decodes = False  # Each worker would have to decode every frame to reach its own.

    def __init__(self, frames: Frames, geometry: Geometry) -> None:
        self.frames, self.geometry = frames, geometry
        self.labels = np.broadcast_to(np.int64(-1), len(frames.stamps))

    def read(self, rows: list[int]) -> list[np.ndarray | Unreadable]:
        pixels: dict[int, np.ndarray | Unreadable] = {}
        for row in sorted(rows):
            try:
                pixels[row] = np.asarray(self.geometry(self.frames.image(row)))
            except Unreadable as reason:
                pixels[row] = Unreadable(str(reason))
        return [pixels[row] for row in rows]

    def path(self, row: int) -> str:
        return f"{writable(self.frames.file.name)}[{row}]"

    def own_size(self, row: int) -> tuple[int, int]:
        return self.frames.size

    def time(self, row: int) -> float:
        return float(self.frames.stamps[row] - self.frames.stamps[0]) * self.frames.tick

    def identify(self, rows: np.ndarray) -> Iterator[bytes]:
        yield b"%d\0" % os.stat(self.frames.file).st_size + rows.astype("<i8").tobytes()

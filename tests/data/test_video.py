import av
import numpy as np
import pandas as pd
import pytest

from lttta.cli import main
from lttta.data.video import Frames
from tests.conftest import MODELS, interrupt_at

COUNT, RATE = 150, 25
KINDS = [("mp4", "libx264"), ("mkv", "libx264"), ("ts", "libx264"), ("h264", "libx264")]
KINDS += [("avi", "libx264"), ("avi", "mjpeg"), ("webm", "libvpx")]


def write_video(path, codec="libx264"):
    """Each frame shows its number, in eight stripes."""
    with av.open(str(path), "w") as container:
        container.metadata["title"] = "a cafe"
        stream = container.add_stream(codec, RATE, width=64, height=32)
        stream.codec_context.gop_size = 20
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for number in range(COUNT):
            stripes = 255 * np.unpackbits(np.uint8(number)).repeat(8)
            frame = av.VideoFrame.from_ndarray(np.tile(stripes[:, None], (32, 1, 3)))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def number_of(image):
    return np.packbits(np.asarray(image)[16, 4::8, 0] > 127)[0]


def predict(video, output, *flags):
    flags = [f"--data.root={video}", f"--output={output}", "--data.batch_size=16", *flags]
    return main(["predict", f"--model.source={MODELS}:tiny", *flags])


@pytest.mark.parametrize(("suffix", "codec"), KINDS)
def test_any_frame_is_found_in_any_order(suffix, codec, tmp_path):
    frames = Frames(write_video(tmp_path / f"a:b.{suffix}", codec))
    rows = [*range(COUNT), *np.random.default_rng(0).integers(COUNT, size=20), 0, COUNT - 1]
    assert [number_of(frames.image(row)) for row in rows] == rows
    times = (frames.stamps - frames.stamps[0]) * frames.tick
    np.testing.assert_allclose(times, np.arange(COUNT) / RATE, atol=1e-3)


def test_a_title_in_a_legacy_encoding_does_not_matter(tmp_path):
    video = write_video(tmp_path / "clip.mp4")
    before, after = video.read_bytes().split(b"a cafe")
    video.write_bytes(before + "a café".encode("latin-1") + after)
    assert number_of(Frames(video).image(7)) == 7


def test_one_row_a_frame_also_when_stopped_and_resumed(tmp_path, monkeypatch):
    video = write_video(tmp_path / "clip.mp4")
    assert predict(video, tmp_path / "whole", "--top_k=2") == 0
    with monkeypatch.context() as patch:
        interrupt_at(4, patch)
        assert predict(video, tmp_path / "run", "--top_k=2") == 130
    assert main(["predict", f"--resume={tmp_path / 'run'}"]) == 0
    whole, resumed = (pd.read_csv(tmp_path / each / "predictions.csv") for each in ("whole", "run"))
    pd.testing.assert_frame_equal(whole, resumed)
    assert " ".join(whole) == "path label confidence label_2 confidence_2 frame time"
    assert list(whole.frame) == list(range(COUNT)) and whole.time[50] == 2
    assert (whole.confidence >= whole.confidence_2).all() and (whole.label != whole.label_2).all()
    assert main(["export", str(tmp_path / "run"), f"--output={tmp_path / 'served'}"]) == 0


def test_bad_videos_and_flags_are_refused(tmp_path, capsys):
    video = write_video(tmp_path / "clip.mp4")
    assert (
        predict(video, tmp_path / "a", "--top_k=11")
        == predict(video, tmp_path / "b", "--follow")
        == 2
    )
    assert (
        main(
            [
                "test",
                f"--model.source={MODELS}:tiny",
                f"--data.root={video}",
                f"--output={tmp_path / 'c'}",
            ]
        )
        == 2
    )
    video.write_bytes(video.read_bytes()[:2000])
    assert predict(video, tmp_path / "d") == 2
    said = capsys.readouterr().err
    assert all(each in said for each in ("1 to 10", "watches a folder", "no labels", "cut short"))

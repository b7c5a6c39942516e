"""Reading and writing video, against the FFmpeg program."""

import gc
import http.server
import os
import re
import struct
import subprocess
import threading

import av
import imageio_ffmpeg
import numpy as np
import pytest
from filming import BrightSquares, squares

from ruda_jax.crop import XGAZE_CROP
from ruda_jax.data import open_dataset
from ruda_jax.data_prep import media
from ruda_jax.errors import Unreadable, UserError
from ruda_jax.io import encoding
from ruda_jax.io.video import Video

H264 = "-c:v libx264 -preset veryfast -threads 1"
LIVE_WEBM = "-c:v libvpx -deadline realtime -live 1"


def ffmpeg(line, *, input=None, **paths):
    words = [word.format(**paths) for word in f"-hide_banner -y {line}".split()]
    done = subprocess.run(
        [imageio_ffmpeg.get_ffmpeg_exe(), *words], input=input, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return done


def make(path, options, count=6, size=(64, 48), rate=30, images=None):
    """By default, broad waves of colour that move, and have no symmetry."""
    if images is None:
        t, y, x = np.ogrid[:count, 0 : 1 : size[1] * 1j, 0 : 1 : size[0] * 1j]
        waves = np.broadcast_arrays(4 * x + t, 4 * y + t / 2, 3 * x * y - t)
        images = np.uint8(128 + 90 * np.sin(np.stack(waves, -1)))
    height, width = images[0].shape[:2]
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {rate} -i -"
    ffmpeg(f"{source} {options} {{path}}", input=np.array(images).tobytes(), path=path)
    return path


def shown(path, filters="null"):
    """FFmpeg's own pictures and times."""
    done = ffmpeg(
        f"-threads 1 -i {{path}} -vf {filters},format=rgb24,showinfo -fps_mode passthrough "
        "-f rawvideo -",
        path=path,
    )
    times = [float(time) for time in re.findall(rb"pts_time:(\S+)", done.stderr)]
    width, height = map(int, re.search(rb" s:(\d+)x(\d+)", done.stderr).groups())
    return np.frombuffer(done.stdout, np.uint8).reshape(-1, height, width, 3), times


def read(path, *arguments):
    return list(Video(path, path.name).frames(*arguments))


def assert_as_shown(path, filters="null"):
    (images, times), frames = shown(path, filters), read(path)
    assert [frame.time for frame in frames] == pytest.approx(times, abs=1e-4)
    for frame, image in zip(frames, images, strict=True):
        assert frame.image.shape == image.shape
        assert np.abs(frame.image.astype(int) - image).mean() < 1.5


def spoil(path, share, count):
    data = bytearray(path.read_bytes())
    start = int(len(data) * share)
    data[start : start + count] = bytes(count)
    path.write_bytes(data)


def noise(count):
    return np.random.default_rng(0).integers(256, size=(count, 32, 48, 3), dtype=np.uint8)


@pytest.mark.parametrize("seed", range(16))
def test_frames_and_times_are_ffmpegs_own(tmp_path, caplog, seed):
    random = np.random.default_rng(seed)
    turn, mirror = 90 * (seed % 4), "-display_hflip" * (seed // 4 % 2)
    pixel = random.choice(["1/1", "4/3", "8/9", "2/1"])
    gap = f"gte(N\\,{random.integers(1, 6)})*{random.choice([0, 0.37, 90])}/TB"
    filters = [
        f"settb=1/1000,setpts=PTS+{gap},setsar={pixel}",
        f"scale=out_range={random.choice(['tv', 'pc'])}"
        f":out_color_matrix={random.choice(['bt601', 'bt709'])}",
        f"format={random.choice(['yuv420p', 'yuv444p', 'yuv420p10le'])}",
    ]
    plain = make(
        tmp_path / "plain.mp4",
        f"-vf {','.join(filters)} -fps_mode passthrough -enc_time_base 1/1000 {H264}",
        size=2 * random.integers(24, 60, 2),
        rate=random.choice(["5", "25", "30000/1001", "120"]),
    )
    path = tmp_path / f"a.{random.choice(['mp4', 'mov', 'mkv'])}"
    ffmpeg(f"-display_rotation {turn} {mirror} -i {{a}} -c copy {{b}}", a=plain, b=path)
    square = "iw:round(ih/sar)" if turn % 180 else "round(iw*sar):ih"
    assert_as_shown(path, f"format=rgb24,scale={square}:flags=bicubic+full_chroma_int")
    assert Video(path, "").length == 6 and not caplog.text


def test_a_slight_turn_and_the_containers_own_pixel_shape(tmp_path):
    plain = make(tmp_path / "plain.mp4", f"-pix_fmt yuv444p {H264}")
    ffmpeg("-display_rotation 20 -i {a} -c copy {b}", a=plain, b=tmp_path / "a.mp4")
    difference = read(tmp_path / "a.mp4")[0].image.astype(int) - shown(tmp_path / "a.mp4")[0][0]
    assert np.abs(difference[14:-14, 14:-14]).mean() < 3
    ffmpeg("-i {a} -c copy -aspect 2 {b}", a=plain, b=tmp_path / "a.mkv")
    assert_as_shown(tmp_path / "a.mkv", "scale=96:48")


def test_the_containers_crop_is_applied(tmp_path):
    path = make(tmp_path / "a.mov", f"-pix_fmt yuv444p {H264}")
    data = bytearray(path.read_bytes())
    aperture = struct.pack(">I4s8i", 40, b"clap", 40, 1, 32, 1, 6, 1, -4, 1)
    for box in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        at = data.index(box, data.rindex(b"moov")) - 4
        struct.pack_into(">I", data, at, struct.unpack_from(">I", data, at)[0] + len(aperture))
    at = data.rindex(b"avcC") - 4
    path.write_bytes(data[:at] + aperture + data[at:])
    assert read(path)[0].image.shape == (32, 40, 3)
    assert_as_shown(path)


def test_interlaced_video_has_no_combs(tmp_path, caplog):
    options = f"-vf interlace=lowpass=0 -flags +ildct -pix_fmt yuv420p {H264}"
    path = make(tmp_path / "a.mts", options, count=12)
    assert_as_shown(path, "bwdif=send_frame")
    assert np.abs(read(path)[2].image.astype(int) - shown(path)[0][2]).mean() > 5
    assert not caplog.text


def test_joined_recordings_keep_one_clock_and_one_size(tmp_path):
    sizes = [(64, 48), (128, 96), (48, 64)]
    parts = [make(tmp_path / "a.ts", H264, size=size, rate=10).read_bytes() for size in sizes]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    frames = read(tmp_path / "a.ts")
    assert [frame.time for frame in frames] == pytest.approx(np.arange(18) / 10)
    assert [frame.image.shape[:2] for frame in frames] == [(48, 64)] * 12 + [(64, 48)] * 6
    with encoding.writing(tmp_path / "b.mp4", Video(tmp_path / "a.ts", "")) as write:
        for frame in frames:
            write(frame.image, frame.time)
    last = shown(tmp_path / "b.mp4")[0][-1]
    assert last[:, :10].mean() < 5 < last[:, 20:44].mean()


@pytest.mark.parametrize("name", ["a.h264", "a.avi", "a.mpg", "a.flv", "a.wmv", "a.gif"])
def test_whole_files_give_every_frame_and_no_warning(tmp_path, caplog, name):
    frames = read(make(tmp_path / name, "", count=20, rate=25))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(20) / 25, abs=1e-3)
    assert not caplog.text


def test_a_browsers_recording_is_counted_and_read_past_its_pause(tmp_path, caplog):
    clock = "settb=1/1000,setpts=N*33+mod(N*N\\,7)+gte(N\\,50)*90000"
    options = f"-vf {clock} -fps_mode passthrough -enc_time_base 1/1000 -c:v libvpx"
    path = make(tmp_path / "a.webm", options, rate=1000, images=[squares(60)] * 100)
    assert Video(path, "").length == 100 and read(path)[-1].time == 93.268
    media.write_spread(path, tmp_path / "faces", 10, XGAZE_CROP, 32, detector=BrightSquares())
    assert open_dataset(tmp_path / "faces").ids == [f"a.webm:{i}#0" for i in range(5, 100, 10)]
    assert "a.webm" not in caplog.text


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_damage_is_passed_over_and_named(tmp_path, caplog, name):
    path = make(tmp_path / name, f"-g 10 {H264}", images=noise(120))
    spoil(path, 1 / 3, 4096)
    times = [frame.time for frame in read(path)]
    assert 100 < len(times) < 120 and times == pytest.approx(shown(path)[1], abs=1e-4)
    start, end = map(float, re.search(r"damaged from (\S+) s to (\S+) s", caplog.text).groups())
    lost = sorted(set(range(120)) - {round(time * 30) for time in times})
    assert 1 < start <= lost[0] / 30 and lost[-1] / 30 <= end < 2
    assert "cut short" not in caplog.text


@pytest.mark.parametrize(("name", "options"), [("a.mov", f"-g 10 {H264}"), ("a.avi", "-c:v mjpeg")])
def test_labels_by_frame_number_are_not_read_past_damage(tmp_path, name, options):
    spoil(path := make(tmp_path / name, options, images=noise(60)), 1 / 3, 4096)
    with pytest.raises(Unreadable, match="damaged after"):
        list(Video(path, "", strict=True).frames([0, 45]))


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.ts", H264), ("a.webm", LIVE_WEBM), ("a.mkv", H264), ("a.mp4", "-movflags faststart")],
)
def test_half_a_file_gets_a_warning(tmp_path, caplog, name, options):
    path = make(tmp_path / name, options, images=noise(60))
    assert len(read(path)) == 60 and not caplog.text
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert 0 < len(read(path)) < 45
    assert f"{name} seems cut short" in caplog.text


def test_a_transport_stream_cut_between_two_pictures_gets_a_warning(tmp_path, caplog):
    path = make(tmp_path / "a.ts", f"{H264} -x264-params bframes=3:b-adapt=0:scenecut=0", count=21)
    assert len(read(path)) == 21 and not caplog.text
    with av.open(path) as container:
        starts = [packet.pos for packet in container.demux() if packet.size]
    for count in 12, 11, 10:  # Each keeps picture 12, but not all of the three before it.
        os.truncate(path, starts[count])
        caplog.clear()
        assert len(read(path)) == count and "seems cut short after 0.40 s" in caplog.text


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_seeking_gives_the_same_frames_as_reading_through(tmp_path, caplog, name):
    path = make(tmp_path / name, f"{H264} -x264-params keyint=20:open-gop=1", count=200)
    everything, indices = read(path), [0, 79, 80, 141, 199]
    for frame, index in zip(read(path, indices, True), indices, strict=True):
        assert (frame.index, frame.time) == (index, everything[index].time)
        np.testing.assert_array_equal(frame.image, everything[index].image)
    assert not caplog.text


def test_frames_are_freed_without_the_garbage_collector(tmp_path):
    path = make(tmp_path / "a.mp4", f"-g 1 {H264}", count=50)
    gc.disable()
    try:
        counts = [
            sum(type(each) is av.VideoFrame for each in gc.get_objects(0))
            for _ in Video(path, "").frames([1, 49])
        ]
    finally:
        gc.enable()
    assert counts[1] <= counts[0]


def test_playlists_are_not_followed(tmp_path):
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    make(tmp_path / "other.ts", H264)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for target in (f"http://127.0.0.1:{server.server_port}/a.ts", tmp_path / "other.ts"):
            for text in (
                f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n",
                "ffconcat version 1.0\nfile other.ts\n",
            ):
                (tmp_path / "a.m3u8").write_text(text)
                with pytest.raises(Unreadable, match="not a photo or a video"):
                    read(tmp_path / "a.m3u8")
        server.shutdown()
    assert not requests


def test_an_unknown_colour_space_is_not_called_damage(tmp_path):
    options = f"-pix_fmt yuv420p {H264} -bsf:v h264_metadata=matrix_coefficients=14"
    with pytest.raises(Unreadable, match="colour space"):
        read(make(tmp_path / "a.mp4", options))


def test_sound_alone_is_not_a_video(tmp_path):
    ffmpeg("-f lavfi -i sine=d=0.1 {path}", path=tmp_path / "a.mp4")
    with pytest.raises(Unreadable, match="holds no video"):
        read(tmp_path / "a.mp4")


@pytest.mark.parametrize("suffix", encoding.WRITABLE)
def test_a_copy_has_the_timing_colours_and_sound_of_its_source(tmp_path, suffix):
    # Both streams pause for two seconds, and the tone begins half a second after that.
    options = (
        "-f lavfi -i aevalsrc=sin(3000*t)*gte(t\\,1):d=1.5 -af asetpts=PTS+gte(T\\,0.5)*2/TB "
        f"-vf setpts=PTS+gte(T\\,0.5)*2/TB -fps_mode passthrough -pix_fmt yuv420p {LIVE_WEBM}"
    )
    source = Video(make(tmp_path / "a.webm", options, count=15, size=(65, 49), rate=10), "")
    frames, path = list(source.frames()), tmp_path / f"100%d é{suffix}"
    with encoding.writing(path, source) as write:
        for frame in frames:
            write(frame.image, frame.time)
    images, times = shown(path)
    assert times == pytest.approx([frame.time for frame in frames], abs=0.03)
    assert np.abs(images[:, :49, :65].astype(int) - [f.image for f in frames]).mean() < 4
    sound = np.frombuffer(ffmpeg("-i {a} -ac 1 -ar 8000 -f f32le -", a=path).stdout, np.float32)
    assert (np.abs(sound) > 0.3).argmax() / 8000 == pytest.approx(3, abs=0.05)
    with av.open(path) as copy:
        assert [stream.cctx.name for stream in copy.streams] == [
            "h264",
            "pcm_s16le" if suffix == ".avi" else "aac",
        ]
        assert copy.streams.video[0].cctx.pix_fmt == "yuv420p"
        assert copy.duration / 1e6 == pytest.approx(3.5, abs=0.1)
    if suffix == ".mp4":  # A browser can then play it as it loads.
        assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("suffix", encoding.WRITABLE)
def test_a_full_disk_is_an_error(tmp_path, suffix):
    source = Video(make(tmp_path / "a.mp4", H264), "")
    (path := tmp_path / f"b{suffix}").symlink_to("/dev/full")
    with pytest.raises(UserError, match="No space left"), encoding.writing(path, source) as write:
        write(squares(), 0)

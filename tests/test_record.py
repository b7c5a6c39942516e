"""The server and the files of `ruda record`, without a browser."""

import contextlib
import errno
import fractions
import http.client
import json
import pathlib
import re
import socket
import struct

import av
import cv2
import numpy as np
import pytest
from filming import detection_at

from ruda_jax.errors import UserError
from ruda_jax.io.video import Video
from ruda_jax.recording import advice, dots, server, take
from ruda_jax.recording.session import Session

START = {"pixels": [2000, 1000, 64, 48], "ratio": 2, "inches": None}
TIMES = [100.0, 100.04, 100.1, 100.133, 101.5]  # On the page's clock, with a pause.


class Page:
    """Talks to a server of its own, as the page would."""

    def __init__(self, serving):
        self.server, self.session = serving, serving.session
        self.port = serving.server_address[1]
        self.origin = f"http://127.0.0.1:{self.port}"

    def open(self, name, body=None, token=None, **headers):
        """A body makes it a POST. A header that is None is left out."""
        method = "GET" if body is None else "POST"
        body = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        usual = {} if body is None else {"Origin": self.origin, "Content-Length": len(body)}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.putrequest(method, f"/{token or self.server.token}/{name}", "Host" in headers)
        for header, value in {**usual, **headers}.items():
            if value is not None:
                connection.putheader(header, value)
        connection.endheaders(body)
        return connection.getresponse()

    def status(self, *arguments, **options):
        with self.open(*arguments, **options) as response:
            return response.status

    def film(self, *points):
        assert self.status("start", START) == self.status("frames", frames()) == 200
        assert self.status("points", points or [[100.05, 100.2, 0.25, 0.5, "calibration"]]) == 200

    def finish(self):
        with self.open("finish", b"complete") as response:
            return json.load(response)["outcome"]


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "_POLL_S", 0.005)
    with server.Server(Session(tmp_path, dots.sequence())) as serving:
        yield Page(serving)


def frames():
    """Grey levels 0, 50, 100 and so on, at `TIMES`."""
    codec = av.CodecContext.create("libvpx", "w")
    codec.width, codec.height, codec.pix_fmt = 64, 48, "yuv420p"
    codec.time_base, packets = fractions.Fraction(1, 30), []
    for level in range(0, 250, 50):
        packets += codec.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), level, "B")))
    timed = zip(packets + codec.encode(None), TIMES, strict=True)
    return b"".join(struct.pack("<Id", packet.size, time) + bytes(packet) for packet, time in timed)


def test_frames_and_dots_share_the_first_frames_clock(page, tmp_path):
    (tmp_path / "task.mp4").write_text("another video")
    page.film(
        [99.0, 100.05, 0, 0, "calibration"],  # Before the film began.
        [100.05, 100.2, 0.25, 0.5, "calibration"],
        [100.25, 100.25, 1, 0.1, "moving"],
        [101.6, 102.0, 0, 0, "validation"],  # After it ended.
    )
    outcome = page.finish()
    assert outcome["kept"] == "1 of 9 calibration dots and 0 of 6 validation dots"
    assert outcome["rate"] == pytest.approx(3 / 0.133)
    assert (tmp_path / "points.csv").read_text().splitlines() == [
        "start,end,x,y,role",
        "0.0500,0.2000,500.0,500.0,calibration",
        "0.2500,0.2500,2000.0,100.0,moving",
    ]
    video = list(Video(tmp_path / "calibration.webm", "", strict=True).frames())
    np.testing.assert_allclose([frame.time for frame in video], np.subtract(TIMES, 100), atol=1e-6)
    np.testing.assert_allclose([frame.image.mean() for frame in video], range(0, 250, 50), atol=4)
    names = {path.name for path in tmp_path.iterdir()}
    assert names == {"calibration.webm", "points.csv", "screen.json", "task.mp4"}
    assert page.status("frames", frames()) == 409


def test_only_its_own_page_is_served(page, tmp_path):
    assert page.server.socket.getsockname()[0] == "127.0.0.1"
    assert page.status("") == page.status("", Host=f"localhost:{page.port}") == 200
    strangers = [
        {"token": "wrong"},
        {"token": page.server.token[:-1]},
        {"Host": f"other.test:{page.port}"},
        {"Host": None},
        {"Origin": "http://other.test"},
        {"Origin": "null"},
        {"Origin": f"{page.origin}0"},
        {"Host": f"other.test:{page.port}", "Origin": f"http://other.test:{page.port}"},
    ]
    for stranger in strangers:
        assert page.status("", **stranger) == page.status("start", START, **stranger) == 403
    assert page.status("start", START, Origin=None) == 403
    assert page.status("../server.py") == page.status("other", b"") == 404
    assert not any(tmp_path.iterdir())


def test_the_page_names_nothing_outside_and_every_file_is_served(page):
    for path in (pathlib.Path(server.__file__).parent / "page").iterdir():
        with page.open(path.name.replace("index.html", "")) as response:
            text, policy = response.read().decode(), response.headers["Content-Security-Policy"]
        assert text == path.read_text("utf-8")
        assert not re.search(r"https?://(?!www.w3.org/2000/svg)", text)
        assert "default-src 'none'" in policy
        assert {rule.split(maxsplit=1)[1] for rule in policy.split(";")} == {"'none'", "'self'"}


def test_sizes_are_checked_before_anything_is_read(page):
    for length, status in (1 << 25, 413), ("9" * 5000, 413), (None, 411), (-1, 411):
        assert page.status("frames", b"", **{"Content-Length": length}) == status
    assert page.status("start", b"", **{"Content-Length": 2000}) == 413


def test_bad_messages_are_refused_and_spoil_nothing(page):
    assert page.status("frames", frames()) == page.status("points", []) == 409
    for start in b"{", [], {**START, "pixels": [0, 1, 1, 1]}, {**START, "inches": "wide"}:
        assert page.status("start", start) == 400
    page.film()
    assert page.status("start", START) == 409
    for name, body in [
        ("frames", b"short"),
        ("frames", struct.pack("<Id", 99, 102) + b"cut"),
        ("frames", struct.pack("<Id", 1, float("nan")) + b"x"),
        ("points", [[1, 2, 0.5, 0.5, "=cmd()"]]),
        ("points", [[1, 2, float("nan"), 0.5, "moving"]]),
        ("points", b"[" * 100_000),
        ("check", b"not a picture"),
        ("trouble", b"\x1b[2J"),
        ("finish", b"\xff"),
    ]:
        assert page.status(name, body) == 400, name
    assert page.finish()["kept"].startswith("1 of 9")


def test_a_page_that_goes_away_ends_only_a_begun_recording(page, tmp_path):
    page.open("attend", b"").close()
    with page.open("attend", b"") as attending:
        assert attending.status == 200 and not page.session.outcome
        page.film()
    assert page.session.over.wait(30)
    assert page.session.outcome.cause == "the page was closed"
    assert (tmp_path / "calibration.webm").exists()


def test_without_a_dot_nothing_is_kept(page, tmp_path):
    assert page.status("start", START) == page.status("frames", frames()) == 200
    assert not page.finish()["kept"] and not any(tmp_path.iterdir())


def test_a_recording_that_came_in_the_meantime_stays_and_so_does_ours(page, tmp_path):
    page.film()
    (tmp_path / "points.csv").write_text("theirs")
    (ours,) = tmp_path.glob(".partial-*")
    assert str(ours) in page.finish()["cause"]
    assert (tmp_path / "points.csv").read_text() == "theirs" and len(list(ours.iterdir())) == 3


def full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_full_disk_ends_it_with_what_there_is(page, monkeypatch):
    page.film()
    monkeypatch.setattr(take.Take, "add_frames", full)
    with page.open("frames", frames()) as response:
        outcome = json.load(response)["outcome"]
    assert "No space left" in outcome["cause"] and outcome["kept"]


def test_a_video_whose_dots_cannot_be_saved_is_not_left_hidden(page, tmp_path, monkeypatch):
    page.film()
    monkeypatch.setattr(pathlib.Path, "write_text", full)
    assert "No space left" in page.finish()["cause"] and not any(tmp_path.iterdir())


@pytest.mark.parametrize("text", ["20in", "50.8 cm", "406.4x304.8mm", "16X12in"])
def test_screen_sizes(text):
    assert take.ScreenSize.parse(text).sides(1600, 1200) == [406.4, 304.8]


def test_doubtful_screen_sizes(caplog):
    for text in "24", "24mm", "0x300mm", "531x299in", "":
        with pytest.raises(UserError, match="--screen_size"):
            take.ScreenSize.parse(text)
    take.ScreenSize.parse("300x500mm").sides(1920, 1080)
    assert "another shape" in caplog.text


def test_the_command_refuses_before_anybody_sits_down(ruda, tmp_path):
    def refusal(*options):
        offline = {"HF_HUB_OFFLINE": "1"}
        return ruda("record", "--nobrowser", *options, fails=True, env=offline).stderr

    earlier, new = tmp_path / "calibration.mp4", f"--output={tmp_path}/new"
    earlier.write_text("an earlier recording")
    assert "calibration.mp4 already exists" in refusal(f"--output={tmp_path}")
    assert "not a local folder" in refusal(f"--output={earlier}")
    assert "--resolution" in refusal(new, "--resolution=720p")
    assert "--detector" in refusal(new, f"--detector={earlier}")
    with contextlib.closing(socket.create_server(("127.0.0.1", 0))) as taken:
        assert "--port" in refusal(new, f"--port={taken.getsockname()[1]}")
    assert list(tmp_path.iterdir()) == [earlier]


def test_the_dots_take_under_a_minute_and_validate_elsewhere():
    sequence = dots.sequence()
    places = {role: [d.path for d in sequence if d.role == role] for role in take.ROLES}
    assert sum(dot.seconds for dot in sequence) < 60
    assert not any(place in places["calibration"] for place in places["validation"])
    assert places["moving"][0][0] == places["calibration"][-1][0]
    everywhere = np.concatenate([dot.path for dot in sequence])
    assert everywhere.min() > 0.05 and everywhere.max() < 0.95


class Sees(list):
    def detect(self, *_, **__):
        return self


@pytest.mark.parametrize(
    "faces, words",
    [
        ([(320, 240, 160)], "clear view"),
        ([], "No face"),
        ([(200, 240, 160), (450, 240, 160)], "More than one"),
        ([(320, 240, 70)], "closer"),
        ([(320, 240, 340)], "back"),
        ([(320, 420, 160)], "edge"),
        ([(-200, 240, 160)], "edge"),
    ],
)
def test_advice_on_the_seat(faces, words):
    detector = Sees(detection_at(*face) for face in faces)
    verdict = advice.judge(np.full((480, 640, 3), 128, np.uint8), detector)["face"]
    assert words in verdict.text and verdict.good == (words == "clear view")


@pytest.mark.parametrize(
    "room, left, right, eyes, words",
    [
        (120, 150, 130, 200, "good"),
        (120, 45, 40, 170, "good"),  # Dark skin in good light.
        (15, 25, 25, 40, "too dark"),
        (250, 60, 60, 90, "behind you"),
        (120, 255, 255, 255, "too bright"),
        (120, 200, 40, 120, "One side"),
    ],
)
def test_advice_on_the_light(room, left, right, eyes, words):
    image = np.full((480, 640, 3), room, np.uint8)
    image[130:350, 240:320], image[130:350, 320:400] = left, right
    for x in 282, 358:
        cv2.ellipse(image, (x, 215), (14, 5), 0, 0, 360, (eyes,) * 3, -1)
    for detector in Sees([detection_at(320, 240, 160)]), None:
        assert words in advice.judge(image, detector)["light"].text

"""`ruda record` in a real browser."""

import functools
import json
import signal
import subprocess
import sys

import av
import browsing
import numpy as np
import pytest
from browsing import FRAME, INTRINSICS, SEAT, chromium, ending, fake_camera, recording
from filming import person
from playwright.sync_api import expect

from ruda_jax.data_prep.rendering import drawn
from ruda_jax.data_prep.rendering.canvas import Light
from ruda_jax.io.video import Video
from ruda_jax.recording import dots

pytestmark = pytest.mark.browser

SCREEN_PX, SCREEN_MM = np.array([1200, 750]), np.array([480, 300])
ONE_FRAME_S = 1 / 30


@functools.cache
def looking_at(x, y):
    """The camera is at the middle of the screen's top edge, and sees its right on the left."""
    target = np.array([0.5 - x, y, 0]) * [*SCREEN_MM, 0]
    room = np.full((*FRAME[::-1], 3), 140, np.uint8)
    return drawn.render(person(SEAT, target - SEAT), INTRINSICS, room, Light())


def open_page(browser, url, *scripts, zoom=1.5):
    """A zoom, like a dense display, makes the page's pixels larger than the screen's."""
    size = dict(zip(["width", "height"], (SCREEN_PX / zoom).astype(int).tolist(), strict=True))
    page = browser.new_page(viewport=size, device_scale_factor=zoom)
    page.faults = []
    page.on("pageerror", lambda error: page.faults.append(error))
    page.add_init_script("\n".join([browsing.WITNESS, *scripts]))
    page.set_default_timeout(90_000)
    page.goto(url)
    return page


def press(page, *labels):
    for label in labels:
        page.get_by_role("button", name=label).click()


def says(page, text):
    expect(page.get_by_text(text).filter(visible=True)).to_be_visible()


def wait_for_a_dot(page):
    """Until the server has a dot, and more frames after it than the encoder can hold back."""
    for name in ["points", *["frames"] * 8]:
        with page.expect_response(f"**/{name}"):
            pass


def points_of(folder):
    return np.genfromtxt(folder / "points.csv", delimiter=",", names=True, dtype=None, ndmin=1)


def worst_timing_error(folder, witness, times):
    """Seconds by which any dot and any frame are further apart in the files than they were."""
    numbers, stamps, arrivals = np.transpose(witness["frames"])
    taken = stamps + (arrivals - stamps).min()  # A busy machine only ever makes a frame late.
    changes = np.array(witness["dots"])
    changes = changes[np.r_[True, np.abs(np.diff(changes[:, 2:], axis=0)).max(axis=1) > 0.5]]

    # Every dot brackets the moment, on the witness's clock, that the files call 0.
    brackets = []
    for start, end, x, y, role in points_of(folder):
        if role != "moving" and (x, y) != tuple(SCREEN_PX / 2):  # The middle is often visited.
            visit = np.flatnonzero(np.abs(changes[:, 2:] - (x, y)).max(axis=1) < 0.5)[-1]
            brackets += [changes[visit, :2] - start, changes[visit + 1, :2] - end]
    earliest, latest = np.transpose(brackets)

    # So does every frame that the witness caught. The film loops, and plays its first frame twice.
    zeros = []
    for frame, time in zip(Video(folder / "calibration.webm", "").frames(), times, strict=True):
        if number := browsing.painted_number(frame.image):
            zeros += [zero for zero in taken[numbers == number] - time if abs(zero - latest[0]) < 1]
    assert len(zeros) >= 5
    error = max(max(zeros) - latest.min(), earliest.max() - min(zeros))
    print(f"Dots and {len(zeros)} frames agree within {1000 * error:.1f} ms.")
    return error


def test_recording_calibrating_and_predicting(request, tmp_path):
    rate, opening, seconds = 10, 40, {"dot_seconds": 0.9, "moving_seconds": 1}
    places = [(0.5, 0.5)] * (opening + 15 + 2)  # The lead-in, and the eye's latency.
    for dot in dots.sequence(**seconds):
        steps = np.linspace(0, len(dot.path), round(dot.seconds * rate), endpoint=False)
        places += [tuple(dot.path[int(step)]) for step in steps]
    images = (looking_at(*place) for place in places + places[-1:] * rate)
    film = browsing.write_film(tmp_path / "film.y4m", images, rate)
    # A film cannot follow the dots, so they keep to its pace, however busy the machine is.
    # That changes when they are shown, and not the clock by which that is written down.
    in_step = f"""
        let reached = {opening}, due = false;
        const request = requestAnimationFrame;
        window.requestAnimationFrame = (callback) => request(() => {{
          due ||= witness.shown <= {opening};
          callback({1000 // rate} * reached);
          if (due && witness.shown > reached) reached++;
        }});"""
    try:
        command, detector = ["-m", "ruda_jax"], [f"--detector={request.getfixturevalue('yunet')}"]
    except pytest.skip.Exception:
        command, detector = [browsing.__file__], []

    folder = tmp_path / "study" / "p1"
    options = [*(f"--{name}={value}" for name, value in seconds.items()), "--screen_size=48x30cm"]
    with (
        chromium(*fake_camera(film), "--use-fake-ui-for-media-stream") as browser,
        recording(folder, *options, *detector, command=command) as process,
    ):
        page = open_page(browser, process.url, in_step)
        says(page, "Your face is in clear view.")
        says(page, "The light is good.")
        press(page, "Continue", "Start")
        says(page, "All done")
        witness = page.evaluate("({...witness, track: witness.track.readyState})")
        status, text = ending(process)
    assert (status, page.faults, witness["refused"], witness["track"]) == (0, [], [], "ended")
    assert "9 of 9 calibration dots and 6 of 6 validation dots" in text
    assert json.loads((folder / "screen.json").read_text()) == {
        **{"width_px": 1200, "height_px": 750, "width_mm": 480, "height_mm": 300},
        "device_pixel_ratio": 1.5,
    }

    fit, gaze = tmp_path / "fit.json", tmp_path / "gaze.csv"
    for arguments in (
        ["calibrate", f"--input={folder}", f"--output={fit}"],
        ["predict", f"--input={folder}/calibration.webm", f"--screen={fit}", f"--output={gaze}"],
    ):
        result = subprocess.run(
            [sys.executable, *command, *arguments, *detector], capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        assert "damaged" not in result.stderr and "cut short" not in result.stderr
    rows = np.genfromtxt(gaze, delimiter=",", names=True)
    assert worst_timing_error(folder, witness, rows["time_s"]) < ONE_FRAME_S

    misses, points = [], points_of(folder)
    for start, end, x, y, _ in points[points["role"] == "validation"]:
        settled = rows[(rows["time_s"] > (start + end) / 2) & (rows["time_s"] < end)]
        misses.append(np.hypot(settled["screen_x_px"] - x, settled["screen_y_px"] - y))
    assert np.nanmedian(np.concatenate(misses)) < 120  # A constant guess misses by 370.


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    path = tmp_path_factory.mktemp("camera") / "film.y4m"
    return browsing.write_film(path, [looking_at(0.5, 0.5)] * 90, 30)


@pytest.fixture(scope="class")
def browser(film):
    with chromium(*fake_camera(film), "--use-fake-ui-for-media-stream") as browser:
        yield browser


class TestWithACamera:
    @pytest.fixture
    def begun(self, browser, tmp_path):
        """The page and the command, some way into a recording without a detector."""
        with recording(tmp_path / "p1", "--dot_seconds=0.25", "--moving_seconds=300") as process:
            page = open_page(browser, process.url)
            press(page, "Continue", "Start")
            wait_for_a_dot(page)
            yield page, process
            assert not page.faults
            page.context.close()

    def test_times_hold_through_pauses(self, browser, tmp_path):
        folder = tmp_path / "p1"
        leaving = """const watch = setInterval(() => {
            if (!witness.dots.some(([, , x]) => x > 1000)) return;  // The second dot.
            clearInterval(watch);
            document.exitFullscreen();
        }, 20);"""
        with recording(folder, "--dot_seconds=0.25", "--moving_seconds=1") as process:
            page = open_page(browser, process.url, leaving)
            says(page, "See that your whole face")
            page.get_by_label("Screen diagonal").fill("15.6")
            press(page, "Continue", "Start")
            says(page, "full screen was left")
            press(page, "Go full screen", "Go on")
            says(page, "All done")
            witness = page.evaluate("({...witness, track: null})")
            status, text = ending(process)
            page.context.close()
        assert status == 0 and "without a check of the face" in text and "--detector" in text
        screen = json.loads((folder / "screen.json").read_text())
        assert np.hypot(screen["width_mm"], screen["height_mm"]) == pytest.approx(396.2, abs=0.2)

        points = points_of(folder)
        fixed, moving = points[points["role"] != "moving"], points[points["role"] == "moving"]
        planned = [dot.path[0] for dot in dots.sequence(moving_seconds=0)] * SCREEN_PX
        np.testing.assert_allclose(np.column_stack([fixed["x"], fixed["y"]]), planned, atol=0.1)
        assert len(moving) and np.array_equal(moving["start"], moving["end"])
        times = [frame.time for frame in Video(folder / "calibration.webm", "").frames()]
        assert worst_timing_error(folder, witness, times) < ONE_FRAME_S

    def test_a_resized_window_pauses_until_it_is_put_back(self, begun, tmp_path):
        page, process = begun
        size = page.viewport_size
        page.set_viewport_size({"width": 700, "height": 500})
        says(page, "Paused, because")
        if page.get_by_role("button", name="Go full screen").count():
            press(page, "Go full screen")
        press(page, "Go on")
        says(page, "Go back to the screen that you began on, at 1200")
        page.set_viewport_size(size)
        press(page, "Stop and save")
        says(page, "Saved in part")
        status, text = ending(process)
        assert status == 1 and "stopped in the page" in text and "0 of 6 validation" in text
        assert points_of(tmp_path / "p1")["role"][0] == "calibration"

    def test_a_closed_tab_keeps_what_was_filmed(self, begun, tmp_path):
        page, process = begun
        page.close()
        status, text = ending(process)
        assert status == 1 and "the page was closed" in text and "keeps what was filmed" in text
        *_, last = Video(tmp_path / "p1" / "calibration.webm", "", strict=True).frames()
        assert 0 < points_of(tmp_path / "p1")["start"].max() <= last.time

    def test_an_unplugged_camera_ends_it(self, begun):
        page, process = begun
        page.evaluate("witness.track.dispatchEvent(new Event('ended'))")
        says(page, "The camera stopped.")
        assert "the camera stopped" in ending(process)[1]

    def test_ctrl_c_saves_and_turns_the_camera_off(self, begun, tmp_path):
        page, process = begun
        process.send_signal(signal.SIGINT)
        status, text = ending(process)
        assert status == 130 and "keeps what was filmed" in text
        says(page, "ruda record has stopped")
        assert page.evaluate("witness.track.readyState") == "ended"

    def test_one_tab_at_a_time_and_a_reload(self, browser, tmp_path):
        with recording(tmp_path / "p1") as process:
            first = open_page(browser, process.url)
            says(first, "Get comfortable")
            first.reload()
            says(first, "Get comfortable")
            second = open_page(browser, process.url)
            says(second, "already open")
            first.context.close()
            second.reload()
            says(second, "Get comfortable")
            second.context.close()


@pytest.mark.parametrize(
    "flags, in_page, in_terminal",
    [
        (["--use-fake-device-for-media-stream", "--deny-permission-prompts"], "blocked", "may not"),
        (["--use-fake-device-for-media-stream=device-count=0"], "No camera was", "finds no camera"),
    ],
)
def test_a_refused_or_missing_camera(tmp_path, flags, in_page, in_terminal):
    with chromium(*flags) as browser, recording(tmp_path / "p1") as process:
        page = open_page(browser, process.url)
        says(page, in_page)
        with page.expect_response("**/trouble"):
            press(page, "Try again")
        process.terminate()
        text = ending(process)[1]
    assert in_terminal in text and "Nothing was added" in text
    assert not (tmp_path / "p1").exists()


def test_a_camera_that_cannot_be_encoded_is_refused_before_the_dots(tmp_path):
    flags = "--use-fake-device-for-media-stream=device-count=2", "--use-fake-ui-for-media-stream"
    with chromium(*flags) as browser, recording(tmp_path / "p1") as process:
        page = open_page(browser, process.url)
        page.locator("select").select_option(index=1)  # Chromium's second one films depth.
        says(page, "cannot be recorded")
        page.locator("select").select_option(index=0)
        says(page, "Get comfortable")


def test_a_browser_plays_an_annotated_video_with_its_sound(tmp_path):
    with av.open(tmp_path / "in.mkv", "w") as output:
        video = output.add_stream("ffv1", 10, width=FRAME[0], height=FRAME[1])
        audio = output.add_stream("pcm_s16le", 8000, layout="mono")
        tone = (9000 * np.sin(np.arange(12_000) / 3)).astype(np.int16)
        sound = av.AudioFrame.from_ndarray(tone[None], "s16", "mono")
        sound.sample_rate, sound.pts = 8000, 0
        output.mux(audio.encode(sound))
        for _ in range(15):
            output.mux(video.encode(av.VideoFrame.from_ndarray(looking_at(0.5, 0.5), "rgb24")))
    arguments = [f"--input={tmp_path}/in.mkv", "--output=-", f"--annotated={tmp_path}/out.mp4"]
    (tmp_path / "player.html").write_text("<video src=out.mp4></video>")

    with chromium("--autoplay-policy=no-user-gesture-required") as browser:
        command = [sys.executable, browsing.__file__, "predict", *arguments]
        subprocess.run(command, check=True, capture_output=True)
        page = browser.new_page()
        page.goto((tmp_path / "player.html").as_uri())
        played = page.evaluate("""async () => {
            const video = document.querySelector("video");
            await video.play();
            await new Promise((done, fail) => Object.assign(video, {onended: done, onerror: fail}));
            const frames = video.getVideoPlaybackQuality().totalVideoFrames;
            const sound = video.webkitAudioDecodedByteCount > 0;
            return [video.duration, video.videoWidth, video.videoHeight, frames, sound];
        }""")
    assert played == [pytest.approx(1.5, abs=0.05), *FRAME, 15, True]

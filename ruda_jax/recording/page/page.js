// The screens, and what leads from each to the next.

import { Camera, supported } from "./camera.js";
import { Dots } from "./dots.js";
import { attend, post, Upload } from "./link.js";

const CHECK_EVERY_MS = 500;
const FROZEN_SECONDS = 3;
const NOTICES = {
  asking: ["Allow the camera", "Your browser will ask whether this page may use it."],
  refused: [
    "The camera is blocked",
    "Allow it from the icon beside the address. If that is not enough, allow this browser to " +
      "use the camera in your system’s privacy settings.",
  ],
  missing: ["No camera was found", "Connect one, and see that no switch or shutter turns it off."],
  busy: ["The camera gives no picture", "Close other programs that use it, such as a video call."],
  format: ["This camera cannot be recorded", "Choose another one, or try Chrome or Edge."],
  unsupported: ["This browser cannot record", "Open this address in a recent Chrome or Edge."],
  taken: ["This page is already open", "Use the other tab, or close it and reload this one."],
  gone: ["ruda record has stopped", "Its terminal says what was saved. You can close this tab."],
  saving: ["Saving…", "Keep this tab open."],
};
const TROUBLES = { NotAllowedError: "refused", NotFoundError: "missing" };

const $ = (selector) => document.querySelector(selector);
const camera = new Camera($("video"));
let settings, dots, upload, pixels, showing;
let ended = false;
let silentSeconds = 0;

function show(id) {
  showing = id;
  for (const element of document.querySelectorAll("main > section, #stage")) {
    element.hidden = element.id !== id;
  }
  $(`#${id} button:not([hidden])`)?.focus();
}

function notify([title, text], retry = false) {
  $("#notice h1").textContent = title;
  $("#notice p").textContent = text;
  $("#retry").hidden = !retry;
  show("notice");
}

function trouble(name) {
  camera.close();
  notify(NOTICES[name], name !== "unsupported");
  post("trouble", name).catch(() => {});
}

function close(notice) {
  ended = true;
  dots?.pause();
  camera.close();
  notify(notice);
  if (document.fullscreenElement) document.exitFullscreen();
}

async function openCamera(id) {
  if (!id) notify(NOTICES.asking);
  try {
    await camera.open(settings.resolution, id);
  } catch (error) {
    if (!ended) trouble(TROUBLES[error.name] ?? "busy");
    return listCameras();
  }
  const able = await camera.canEncode();
  if (ended) return camera.close();
  if (!able) {
    trouble("format");
    return listCameras();
  }
  [$("#preview").width, $("#preview").height] = camera.size;
  show("setup");
  camera.onFrame();
  await listCameras(camera.id);
}

// The choice also shows when a camera fails, since another may work.
async function listCameras(chosen) {
  const devices = await navigator.mediaDevices.enumerateDevices();
  const cameras = devices.filter((device) => device.kind === "videoinput" && device.deviceId);
  $("#cameras select").replaceChildren(...cameras.map((c) => new Option(c.label, c.deviceId)));
  $("#cameras select").value = chosen;
  $("#cameras").hidden = cameras.length < 2 || ended;
  $(chosen ? "form" : "#notice .buttons").prepend($("#cameras"));
}

async function checkForever() {
  while (!ended && !upload) {
    if (showing === "setup") await check().catch(() => {});
    await new Promise((wake) => setTimeout(wake, CHECK_EVERY_MS));
  }
}

// Only advice: a detector that fails on somebody must not keep them from recording.
async function check() {
  const picture = await new Promise((done) => $("#preview").toBlob(done, "image/jpeg", 0.85));
  const verdicts = Object.entries(await post("check", picture));
  for (const [subject, { good, text }] of verdicts) {
    if ($(`#${subject}`).textContent !== text) $(`#${subject}`).textContent = text;
    $(`#${subject}`).dataset.good = good;
  }
  const poor = verdicts.some(([, { good }]) => good === false);
  $("#continue").textContent = poor ? "Continue anyway" : "Continue";
  $("#continue").classList.toggle("quiet", poor);
}

// The display's own pixels, whatever the browser's zoom.
function screenPixels() {
  const { width, height } = visualViewport;
  return [width, height].map((side) => Math.round(side * visualViewport.scale * devicePixelRatio));
}

const sameScreen = () => screenPixels().every((side, axis) => Math.abs(side - pixels[axis]) <= 3);

function getReady(why = "") {
  $("#why").textContent = why;
  $("#why").hidden = !why;
  $("#seconds").textContent = Math.ceil(dots.secondsLeft / 5) * 5;
  $("#go").textContent = !document.fullscreenElement ? "Go full screen" : upload ? "Go on" : "Start";
  $("#stop").hidden = !upload;
  show("ready");
}

// Going full screen and starting are two clicks, so that the window has settled before the dots.
async function goFullScreen() {
  try {
    await document.documentElement.requestFullscreen({ navigationUI: "hide" });
    if (!ended) getReady();
  } catch {
    getReady("The browser would not go full screen. Allow that for this page, and try again.");
  }
}

function start() {
  if (visualViewport.scale > 1.001) return getReady("Pinch to zoom out first.");
  show("stage"); // First, since that takes any scroll bar away.
  if (upload && !sameScreen()) {
    return getReady(`Go back to the screen that you began on, at ${pixels.join(" × ")} pixels.`);
  }
  if (!upload) {
    pixels = screenPixels();
    const inches = $("#size input").valueAsNumber || null;
    upload = new Upload({ pixels: [...pixels, ...camera.size], ratio: devicePixelRatio, inches });
    upload.outcome.then(sayOutcome, () => close(NOTICES.gone));
    camera.encodeTo((chunk) => upload.addFrame(chunk), () => finish("failed"));
  }
  camera.filming = true;
  dots.play(() => finish("complete"));
}

function pause(why) {
  if (showing !== "stage") return;
  dots.pause();
  camera.filming = false;
  getReady(`Paused, because ${why}. Nothing is filmed until you go on.`);
}

async function finish(ending) {
  if (ended) return;
  close(NOTICES.saving);
  await camera.flush().catch(() => {});
  upload.finish(ending);
}

function sayOutcome({ cause, kept }) {
  const why = cause && `${cause[0].toUpperCase()}${cause.slice(1)}.`;
  if (!cause) close(["All done", "The recording is saved and the camera is off. You can close this tab."]);
  else if (kept) close(["Saved in part", `${why} The recording has ${kept}.`]);
  else close(["Nothing was saved", `${why} Run ruda record again.`]);
}

function watch() {
  camera.onFrame = () => {
    silentSeconds = 0;
    if (showing === "setup") $("#preview").getContext("2d").drawImage(camera.video, 0, 0);
  };
  camera.onLost = () => (upload ? finish("camera") : trouble("missing"));
  $("#retry").onclick = () => openCamera();
  $("#cameras select").onchange = (event) => openCamera(event.target.value);
  $("form").onsubmit = (event) => {
    event.preventDefault();
    goFullScreen();
  };
  $("#go").onclick = () => (document.fullscreenElement ? start() : goFullScreen());
  $("#stop").onclick = () => finish("stopped");
  document.onfullscreenchange = () => {
    if (showing === "ready") getReady($("#why").textContent);
    if (!document.fullscreenElement) pause("full screen was left");
  };
  document.onvisibilitychange = () => document.hidden && pause("the page was hidden");
  window.onblur = () => pause("another window came to the front");
  visualViewport.onresize = () => {
    if (showing !== "stage" || (sameScreen() && visualViewport.scale <= 1.001)) return;
    pause(document.fullscreenElement ? "the window changed size" : "full screen was left");
  };
  setInterval(() => ++silentSeconds > FROZEN_SECONDS && pause("the camera froze"), 1000);
}

async function main() {
  settings = await (await fetch("settings")).json();
  // Once the recording is ending, the upload has the last word.
  if (!(await attend(() => ended || close(NOTICES.gone)))) return close(NOTICES.taken);
  if (!supported()) return trouble("unsupported");
  dots = new Dots($("#dot"), settings.dots, (...point) => upload.addPoint(...point));
  $("#size").hidden = !settings.askSize;
  watch();
  checkForever();
  await openCamera();
}

main().catch(() => close(NOTICES.gone));

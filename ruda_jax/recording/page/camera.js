// The camera, with every frame stamped on the page's own clock, `performance.now()`.
//
// MediaRecorder does not say when its first frame was taken, so frames are encoded one by one.
// VP8 is the codec that Chrome, Firefox and Safari all encode in software.

const BITS_PER_PIXEL = 10; // In a second. Eyes are small, so this is generous.
const KEY_FRAME_MS = 2000;
const LONGEST_QUEUE = 4;
const FIRST_FRAME_MS = 15000;

export const supported = () =>
  Boolean(navigator.mediaDevices && window.VideoEncoder && document.fullscreenEnabled) &&
  "requestVideoFrameCallback" in HTMLVideoElement.prototype;

export class Camera {
  onFrame = () => {};
  onLost = () => {};
  filming = false;
  #track = null;
  #encoder = null;
  #lastAt = -Infinity;
  #lastKeyAt = -Infinity;

  constructor(video) {
    this.video = video;
    const next = (_, metadata) => {
      video.requestVideoFrameCallback(next);
      if (this.filming) this.#encode(metadata);
      this.onFrame();
    };
    video.requestVideoFrameCallback(next);
  }

  get id() {
    return this.#track.getSettings().deviceId;
  }

  get size() {
    return [this.video.videoWidth, this.video.videoHeight];
  }

  async open([width, height], id) {
    this.close();
    // Cropping to the wanted shape would change the field of view, so only real modes are taken.
    const video = { width, height, frameRate: 30, resizeMode: "none", facingMode: "user" };
    if (id) video.deviceId = { exact: id };
    this.video.srcObject = await navigator.mediaDevices.getUserMedia({ video });
    [this.#track] = this.video.srcObject.getVideoTracks();
    this.#track.onended = () => this.onLost();
    const silence = new Promise((_, reject) => setTimeout(reject, FIRST_FRAME_MS, new Error()));
    const frame = new Promise((done) => this.video.requestVideoFrameCallback(done));
    await Promise.race([Promise.all([this.video.play(), frame]), silence]);
  }

  close() {
    this.filming = false;
    this.#track?.stop();
  }

  // Tries one frame, since a depth camera, for one, can be shown but not encoded.
  async canEncode() {
    let frame;
    try {
      this.encodeTo(() => {}, () => {});
      this.#encoder.encode((frame = new VideoFrame(this.video)));
      await this.#encoder.flush();
      this.#encoder.close();
      return true;
    } catch {
      return false;
    } finally {
      frame?.close();
    }
  }

  encodeTo(output, error) {
    this.#encoder = new VideoEncoder({ output, error });
    const [width, height] = this.size;
    const quality = { bitrate: BITS_PER_PIXEL * width * height, framerate: 30 };
    this.#encoder.configure({ codec: "vp8", width, height, ...quality, latencyMode: "realtime" });
  }

  async flush() {
    if (this.#encoder?.state === "configured") await this.#encoder.flush();
  }

  #encode({ captureTime, presentationTime, mediaTime }) {
    // A slow machine loses frames, but those that it keeps have the right times.
    if (this.#encoder.state !== "configured" || this.#encoder.encodeQueueSize > LONGEST_QUEUE) return;
    const shown = new VideoFrame(this.video);
    // On a busy machine, the video has moved on from the frame that this call describes.
    const ahead = shown.timestamp / 1000 - mediaTime * 1000;
    const time = captureTime ? captureTime + (ahead > 0 && ahead < 1000 ? ahead : 0) : presentationTime;
    if (time > this.#lastAt + 1) {
      const frame = new VideoFrame(shown, { timestamp: Math.round(1000 * time) });
      const keyFrame = time > this.#lastKeyAt + KEY_FRAME_MS;
      this.#encoder.encode(frame, { keyFrame });
      frame.close();
      this.#lastAt = time;
      if (keyFrame) this.#lastKeyAt = time;
    }
    shown.close();
  }
}

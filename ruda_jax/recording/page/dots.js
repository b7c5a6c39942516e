// Shows the dots, and reports when each was drawn. Places are shares of the screen.

const LEAD_IN_MS = 1500; // At the middle, while the eyes find the dot and the encoder settles.
const TAIL_MS = 300; // The eyes stay on the last dot a little after it has gone.
const MIDDLE = [0.5, 0.5];

export class Dots {
  #index = 0;
  #request = 0;

  // `report(startMs, endMs, place, role)` gets each fixed dot as it goes, and each moving frame.
  constructor(element, dots, report) {
    Object.assign(this, { element, dots, report });
  }

  get secondsLeft() {
    return this.dots.slice(this.#index).reduce((sum, dot) => sum + dot.seconds, LEAD_IN_MS / 1000);
  }

  // Goes on from the start of the dot that was interrupted.
  play(onDone) {
    let dot = { seconds: LEAD_IN_MS / 1000, path: [MIDDLE] };
    let began = null;
    let drawnAt = null;
    const frame = (time) => {
      began ??= time;
      // `time` is when this frame was due, which keeps motion even. It may be drawn later.
      const now = performance.now();
      if (time - began >= 1000 * dot.seconds) {
        if (dot.last) return onDone();
        if (dot.role && dot.role !== "moving") this.report(drawnAt, now, dot.path[0], dot.role);
        if (dot.role) this.#index += 1;
        dot = this.dots[this.#index] ?? { seconds: TAIL_MS / 1000, last: true };
        [began, drawnAt] = [time, null];
      }
      this.element.hidden = Boolean(dot.last);
      if (!dot.last) {
        const place = along(dot.path, (time - began) / (1000 * dot.seconds));
        const moving = dot.role === "moving";
        this.#draw(place, moving ? 1 : 1 + 0.8 * Math.exp((began - time) / 250));
        if (moving) this.report(now, now, place, dot.role);
      }
      drawnAt ??= now;
      this.#request = requestAnimationFrame(frame);
    };
    this.#draw(MIDDLE, 1);
    this.#request = requestAnimationFrame(frame);
  }

  pause() {
    cancelAnimationFrame(this.#request);
  }

  // A new dot shrinks, which draws the eye to its middle.
  #draw([x, y], scale) {
    this.element.style.transform = `translate(${100 * x}vw, ${100 * y}vh) scale(${scale})`;
  }
}

function along(path, share) {
  const position = share * (path.length - 1);
  const [from, to] = [path[Math.floor(position)], path[Math.ceil(position)]];
  return from.map((value, axis) => value + (position % 1) * (to[axis] - value));
}

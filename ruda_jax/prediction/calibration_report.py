"""How well a calibration does, in a few lines and in a picture."""

import numpy as np
from etils import epath

from ruda_jax.faces.screen_fit import Accuracy, Fit
from ruda_jax.io import files


def describe(fit: Fit) -> str:
    lines = [f"{'route':<20} {'left out':>9}  share"]
    for name, route in fit.routes.items():
        error = "-" if route["error_px"] is None else f"{route['error_px']:.0f} px"
        lines.append(f"{name:<20} {error:>9}  {route['share']:5.0%}")
    for title, score in _scores(fit).items():
        (x, y), (chance_x, chance_y) = score.axes_px, score.chance_px
        lines += [
            f"\nMean error on {title}: {score.error_deg:.2f} degrees, {score.error_px:.0f} px.",
            f"  x: {x:.0f} px, where chance gives {chance_x:.0f}",
            f"  y: {y:.0f} px, where chance gives {chance_y:.0f}",
            f"  over each point's frames together: {score.accuracy_deg:.2f} degrees, "
            f"{score.accuracy_px:.0f} px",
        ]
    if not fit.true_degrees:
        lines.append("\nWithout the screen's size (--screen_mm), the degrees may be too low.")
    return "\n".join(lines)


def draw(fit: Fit, path: epath.PathLike) -> None:
    """Each point with the answers for it, as the screen shows them. No face is in it."""
    from matplotlib.figure import Figure  # Slow to import.

    scores = _scores(fit)
    figure = Figure(figsize=(6.5 * len(scores), 4.5), layout="constrained")
    panels = figure.subplots(1, len(scores), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (title, score) in zip(panels, scores.items(), strict=True):
        strokes = np.hstack([score.pixels, score.located, np.nan * score.pixels]).reshape(-1, 2)
        axes.plot(*strokes.T, color="0.85", linewidth=0.5, zorder=0)
        axes.scatter(*score.located.T, s=8, label="gaze")
        axes.scatter(*score.pixels.T, s=30, color="black", marker="+", linewidth=1, label="point")
        axes.set(title=f"{title.capitalize()}: {score.error_px:.0f} px", aspect="equal")
        axes.set(xlabel="x (px)", ylabel="y (px)")
    points = np.concatenate([score.pixels for score in scores.values()])
    low, high, margin = points.min(axis=0), points.max(axis=0), 0.2 * np.ptp(points, axis=0).max()
    panels[0].set(
        xlim=(low[0] - margin, high[0] + margin), ylim=(high[1] + margin, low[1] - margin)
    )
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    with files.atomic(path) as temporary, temporary.open("wb") as file:
        figure.savefig(file, format="png")


def _scores(fit: Fit) -> dict[str, Accuracy]:
    scores = {"points left out of the fit": fit.left_out, "validation points": fit.validation}
    return {title: score for title, score in scores.items() if score}

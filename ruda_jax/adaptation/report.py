"""The label-free report that ends an adaptation: a few lines, `report.json` and `report.png`."""

import logging
from typing import Any

import numpy as np
from etils import epath

from ruda_jax.adaptation.evidence import Evidence
from ruda_jax.io import files

logger = logging.getLogger(__name__)


def verdict(stage: str, evidence: Evidence, objection: str | None, heeded: bool) -> dict[str, Any]:
    """One stage's entry in the report."""
    kept = not (objection and heeded)
    return {"stage": stage, "kept": kept, "objection": objection, **evidence.figures()}


def write_report(workdir: epath.Path, evidence: Evidence, report: dict[str, Any]) -> None:
    """`report` has the evidence's figures, and `faces`, `unseen`, `stages`, `harm` and `kept`."""
    files.write_json(workdir / "report.json", report)
    _plot(workdir / "report.png", evidence)
    for entry in report["stages"]:
        stage, objection = entry["stage"], entry["objection"]
        if not entry["kept"]:
            logger.info(f"The {stage} is left out: {objection}.")
        elif objection:
            logger.warning(f"The {stage} is kept, but the guard would leave it out: {objection}.")
        else:
            logger.info(f"The {stage} is kept.")
    if report["kept"] == "starting":
        logger.warning("No stage is kept, so the model has the starting weights.")
        return
    logger.info(
        "On {faces} faces {which}, in degrees:\n"
        "  spread over views         {spread_before_deg:.2f} -> {spread_after_deg:.2f}\n"
        "  range of the predictions  {range_before_deg:.2f} -> {range_after_deg:.2f}\n"
        "  the predictions moved by  {moved_deg:.2f}".format(
            which="it did not adapt on" if report["unseen"] else "it adapted on (none were spare)",
            **report,
        )
    )


def _plot(path: epath.Path, evidence: Evidence) -> None:
    from matplotlib.figure import Figure  # Slow to import, and only adaptation needs it.

    figure = Figure(figsize=(10, 4.5), layout="constrained")
    gaze_axes, spread_axes = figure.subplots(1, 2)
    both = {"before": evidence.before, "after": evidence.after}
    yaws, pitches = np.degrees([b.gaze for b in both.values()]).transpose(2, 0, 1)
    gaze_axes.plot(yaws, pitches, color="0.8", linewidth=0.7, zorder=0)
    bins = np.histogram_bin_edges([b.spread_deg for b in both.values()], 20).tolist()
    for (name, behaviour), yaw, pitch in zip(both.items(), yaws, pitches, strict=True):
        gaze_axes.scatter(yaw, pitch, s=12, label=name)
        spread_axes.hist(behaviour.spread_deg, bins, alpha=0.6, label=name)
    gaze_axes.set(title="Predicted gaze", xlabel="yaw (degrees)", ylabel="pitch (degrees)")
    spread_axes.set(title="Spread over views", xlabel="degrees", ylabel="faces")
    spread_axes.legend()
    with files.atomic(path) as temporary, temporary.open("wb") as file:
        figure.savefig(file, format="png")

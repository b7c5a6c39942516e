"""Runs the paper's tables, and writes WORKDIR/report.html, .md, .csv and .tex.

usage: ruda reproduce --table=N|all --config=C --workdir=W [--data=DIR] [--plan]

The cells run the paper's method; the config sets the network, the length of the runs and the
optimiser. The tasks are the paper's four, as far as --data holds their datasets, or the pair in
--config.source and --config.target. `--config=demo` needs no data: it renders its own.

The same command resumes, and repeats no finished run.
"""

import logging

from absl import flags

from ruda_jax.cli import config_flag
from ruda_jax.errors import UserError

TAKES_ARGUMENTS = True

_CONFIG = config_flag.define("paper")
_TABLE = flags.DEFINE_list("table", "all", "Any of 1 to 6 and figure4, with commas, or all.")
_WORKDIR = flags.DEFINE_string("workdir", None, "For the runs and the report.", required=True)
_DATA = flags.DEFINE_string(
    "data", None, "Holds xgaze, gaze360, mpii and eyediap, from `ruda prepare`. (default: data)"
)
_RENDERED = flags.DEFINE_bool("rendered", False, "Use rendered faces, as --config=demo does.")
_SEEDS = flags.DEFINE_integer("seeds", 5, "How often each adaptation is repeated.", 1, 100)
_METHODS = flags.DEFINE_list("methods", [], "Python files with methods to add to Table 2.")
_PLAN = flags.DEFINE_bool("plan", False, "Only list the runs, and estimate their time.")

logger = logging.getLogger(__name__)


def main(argv: list[str]) -> None:
    config = config_flag.resolve(_CONFIG.value, argv)
    if bool(config.source or config.target) + bool(_DATA.value) + _RENDERED.value > 1:
        raise UserError("give only one of --data, --rendered and a config's source and target.")
    rendered = _RENDERED.value or (_CONFIG.value == "demo" and not _DATA.value)

    from ruda_jax.experiments.reproduction.tables import tables

    names = _table_names(list(tables(config)))  # Before the slow imports.

    from ruda_jax.experiments.reproduction import estimate, plan, running
    from ruda_jax.runtime import devices

    devices.set_up()
    study = plan.open_study(
        config,
        _WORKDIR.value,
        data=None if rendered else _DATA.value or "data",
        seeds=_SEEDS.value,
        own_methods=_METHODS.value,
    )
    for sentence in study.left_out:
        logger.warning(sentence)
    wanted = [study.tables[name] for name in names]
    if _PLAN.value:
        print(estimate.describe(study, wanted))
    else:
        running.run_tables(study, wanted)


def _table_names(known: list[str]) -> list[str]:
    asked = {name.lower() for name in _TABLE.value}
    if not asked or asked - {*known, "all"}:
        raise UserError(
            f"--table takes all, or any of {', '.join(known)}, not {','.join(_TABLE.value)!r}."
        )
    return [name for name in known if asked & {name, "all"}]

"""`--config=NAME_OR_FILE`, with `--config.field=value` overrides."""

from typing import TYPE_CHECKING

from absl import flags

from ruda_jax.errors import UserError

if TYPE_CHECKING:
    from ml_collections import ConfigDict


def define(default: str) -> flags.FlagHolder[str]:
    return flags.DEFINE_string(
        "config",
        default,
        "A config file, or one of paper, default, cpu, cpu_paper and demo. Change any field as in "
        "--config.train.batch_size=32.",
    )


def resolve(name: str, argv: list[str]) -> "ConfigDict":
    """Loads and checks the config. `argv` is what the verb's own flags left unparsed."""
    from ml_collections import config_flags

    from ruda_jax import configs

    # The overrides become flags only once their config is loaded, so they get a parse of their own.
    argv = [argv[0], f"--config={configs.locate(name)}", *argv[1:]]
    values = flags.FlagValues()
    config = config_flags.DEFINE_config_file("config", flag_values=values, sys_argv=argv)
    try:
        left = values(argv)[1:]
    except flags.Error as error:
        raise UserError(f"{error}. See `{argv[0]} --help`.") from None
    except Exception as error:  # A config is the user's own code, and may raise anything.
        # ConfigDict wraps the KeyError of an unknown field in an AttributeError.
        inner = next((arg for arg in error.args if isinstance(arg, KeyError)), error)
        cause = " ".join(" ".join(map(str, inner.args)).split())
        problem = "no such field:" if isinstance(inner, KeyError) else type(inner).__name__ + ":"
        raise UserError(f"--config={name}: {problem} {cause}") from None
    if left:
        raise UserError(f"unexpected argument {left[0]!r}. Options look like --name=value.")
    configs.validate(config.value)
    return config.value

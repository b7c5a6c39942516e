"""`python -m ruda_jax VERB`, the same as `ruda VERB`."""

from ruda_jax.cli.main import main

if __name__ == "__main__":
    main()

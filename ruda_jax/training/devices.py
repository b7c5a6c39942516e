"""The settings for speed that the verbs use, for a program that calls them from Python."""

from ruda_jax.runtime.devices import set_up as set_up

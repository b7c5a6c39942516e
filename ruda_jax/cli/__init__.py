"""The `ruda` command: one thin absl main per verb."""

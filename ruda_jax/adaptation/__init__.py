"""Our recipe round the step: prepare a model for a camera, fit it, and review the result."""

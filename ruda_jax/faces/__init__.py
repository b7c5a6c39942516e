"""Cameras, face detection, data normalisation and the screen."""

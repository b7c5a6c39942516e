"""Faces with exactly known gaze, ray-cast in NumPy on one `canvas`.

`drawn` makes them from ellipsoids and needs no files. `scene` makes them from photographs.
"""

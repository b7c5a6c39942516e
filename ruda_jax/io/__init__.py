"""Files, tables, downloads, photos and video."""

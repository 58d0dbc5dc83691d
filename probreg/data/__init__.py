"""Frames, files and Dask, as repeatable chunks of clean columns."""

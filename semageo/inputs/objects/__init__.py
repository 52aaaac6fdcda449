"""Inputs that are Python objects: open datasets, NumPy arrays and DataArrays. None is copied whole."""

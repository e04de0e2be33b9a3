"""Turns a traced function into straight-line NumPy, and tells when that code still holds."""

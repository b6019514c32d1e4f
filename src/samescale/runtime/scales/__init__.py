"""Fitted scales: each transforms one sample at a time, and is read from and written to a file.

`runtime.fitting` fits the matrix scales, and `preprocessing` fits RMA, VSN and MAS5.
"""

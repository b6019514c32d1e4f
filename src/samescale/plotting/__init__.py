"""Results as Matplotlib figures. Drawing uses neither pyplot nor Matplotlib's global settings.

`result_types` must not import Matplotlib: reports and the CLI use it without Matplotlib.
"""

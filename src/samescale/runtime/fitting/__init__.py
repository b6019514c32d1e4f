"""Fitting the matrix scales and the compatibility limits. Both adapting and training use them.

`runtime.scales` applies the fitted scales, and `preprocessing` fits RMA, VSN and MAS5.
"""

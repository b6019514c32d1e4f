"""The release number, recorded in every file that samescale writes."""

VERSION = "0.3.0"
__version__ = VERSION

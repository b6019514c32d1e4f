#!/bin/sh
# Double-click this file to open the page. README.md says more.
exec python3 "$(dirname "$0")/start.py" "$@"

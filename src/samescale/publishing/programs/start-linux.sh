#!/bin/sh
# Double-click this file, or run it as a program, to open the page. README.md says more.

# A file manager may start it without a terminal, which is needed to show the setup and to stop the server.
if [ $# = 0 ] && [ ! -t 0 ] && [ -n "$DISPLAY$WAYLAND_DISPLAY" ]; then
    for terminal in "x-terminal-emulator -e" "gnome-terminal --" "konsole -e" "xfce4-terminal -x" "xterm -e"; do
        command -v "${terminal% *}" >/dev/null && exec $terminal sh "$0"
    done
fi
python3 "$(dirname "$0")/start.py" "$@"
status=$?
if [ $status != 0 ] && [ $# = 0 ] && [ -t 0 ]; then
    printf 'Press Enter to close. '
    read -r _
fi
exit $status

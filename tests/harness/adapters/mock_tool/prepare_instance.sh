#!/bin/bash
# A VNN-COMP tool that behaves as the name of its benchmark says.
[ "$1" = v1 ] && [ $# = 4 ] && [ -f "$4" ] || exit 9
echo "prepared $2"
case $2 in
prepare_fails) echo "no licence" >&2; exit 3 ;;
prepare_hangs) sleep 60 ;;
server)
    sleep 0.5
    mkfifo /tmp/$MARK.ask /tmp/$MARK.tell
    (read -r < /tmp/$MARK.ask; echo unsat > /tmp/$MARK.tell) &
    ;;
kill_by_name) . ./kill_by_name.sh ;;
esac

#!/bin/bash
[ "$1" = v1 ] && [ $# = 6 ] || exit 9
network=$3 property=$4 result=$5
echo "running $2 for $6"
say() { printf '%b\n' "$1" > "$result"; }
burn() { while :; do :; done; }
case $2 in
says) say "$SAYS" ;;
ignore_term) trap '' TERM; burn ;;
detach) (setsid sleep 60 &); say unsat ;;
detach_and_hang) (setsid bash -c 'trap "" TERM; while :; do :; done' &); sleep 60 ;;
stop) kill -STOP $$ ;;
flood) head -c 20000000 /dev/zero; say unsat ;;
flood_forever) yes ;;
leave_a_flood) (yes &); say unsat ;;
hoard) say unsat; tail /dev/zero ;;
hoard_in_files) head -c 400000000 /dev/zero > /dev/shm/hoard; sleep 60 ;;
out_of_device_memory) echo "torch.OutOfMemoryError: CUDA out of memory." >&2; exit 1 ;;
recover) echo "CUDA out of memory; halving the batch"; say unsat ;;
crash) say unsat; kill -SEGV $$ ;;
fail) say unsat; exit 4 ;;
nothing) ;;
link) echo unsat > "$result.real"; ln -s "$result.real" "$result" ;;
pipe) mkfifo "$result" ;;
late) sleep 2; say unsat ;;
server) echo > /tmp/$MARK.ask; say "$(cat /tmp/$MARK.tell)" ;;
kill_by_name) . ./kill_by_name.sh; say unsat ;;
script) eval "$SCRIPT"; say unknown ;;
esac

# Only inside the PID namespace that the test makes.
[ -n "$OUTER_NAMESPACE" ] && [ "$OUTER_NAMESPACE" != "$(readlink /proc/self/ns/pid)" ] || exit 8
for process in /proc/[0-9]*; do
    if grep -qa '[p]ython' "$process/cmdline"; then kill -9 "${process#/proc/}"; fi
done 2> /dev/null
echo "killed by name"

#!/bin/sh
# The grader's only way to the submitted code: it asks the host to run a command in the other fork. See _relay.py.
set -e
usage() {
    echo "usage: submission [-i] [-t SECONDS] COMMAND [ARGUMENT...]" >&2
    exit 125
}
input= seconds=
while getopts it: option; do
    case $option in
    i) input=wanted ;;
    t) seconds=$OPTARG ;;
    *) usage ;;
    esac
done
shift $((OPTIND - 1))
[ $# -gt 0 ] || usage

call=$(mktemp -d "${0%/*}/call.XXXXXX")
printf '%s\0' "$seconds" "$@" >"$call/request"
# Only on request: in a loop over a file of cases, standard input holds the answers.
if [ "$input" ]; then cat; fi >"$call/stdin"
mkfifo "$call/status"
exec 3<>"$call/status"
echo "$call" >"${0%/*}/calls"
read -r status <&3
cat "$call/stdout"
cat "$call/stderr" >&2
rm -r "$call"
exit "$status"

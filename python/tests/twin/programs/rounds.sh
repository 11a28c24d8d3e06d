# rounds.sh NAME prepare|rounds: NAME.sh defines `round`, and may define `prepare`. twins.py says what a round is.
set -euo pipefail
PATH=$PATH:/usr/sbin

prepare() { :; }

rounds() {
    for ((n = 1; ; n++)); do
        round
        echo "round $n"
        if [[ $n == "$ROUNDS" || -e /tmp/twin/stop ]]; then return; fi
    done
}

# A digest of the names, kinds, modes and times under a directory, and of its files' sizes and link counts.
describe() {
    find "$1" -type d -printf '%P %m %T@\n' -o -printf '%P %y %m %T@ %s %n %l\n' | sort | cksum
}

# Writes through one name of a file that has two.
edit() {
    echo "edit $n" >>"$1/$((n % 3))/a/file"
    touch -d "@$((1000000000 + n))" "$1/$((n % 3))/a/file"
}

source "programs/$1.sh"
"$2"

export UV_CACHE_DIR=$PWD/cache UV_OFFLINE=1 UV_NO_CONFIG=1 UV_LINK_MODE=hardlink

prepare() {
    python3 programs/wheels.py
}

# An edit reaches the cache and the other environment through the link. It stays for the next round, unless uv takes a
# new change time for a new wheel, and unpacks that again.
round() {
    local venv=venv$((n % 2))
    rm -rf $venv
    uv venv -q --python python3 $venv
    uv pip install -q --python $venv --no-index --find-links wheels first second
    local edited=$(echo $venv/lib/*/site-packages/first/part$((n % 3)).py)
    echo "VALUE += $n" >>"$edited"
    find cache venv? -samefile "$edited" | wc -l
    find $venv -name 'part*.py' -printf '%n\n' | sort | uniq -c
    for each in venv?; do
        $each/bin/python -c 'from first import part0, part1, part2; print(part0.VALUE, part1.VALUE, part2.VALUE)'
    done
}

round() {
    edit tree
    rm -rf "mirror/$((n % 3))" snapshot
    rsync -aHx --delete tree/ mirror/
    rsync -aH --link-dest="$PWD/mirror" tree/ snapshot/
    # Nothing is left to do.
    rsync -aH --delete --checksum --dry-run --itemize-changes tree/ mirror/
    describe mirror
    describe snapshot
}

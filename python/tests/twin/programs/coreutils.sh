round() {
    edit tree
    find tree -xdev -type f | wc -l
    find tree -samefile tree/0/a/file | sort
    grep -r edit tree | wc -l
    du -sx --inodes tree
    cp -ax tree copy
    chmod -R go-r copy
    describe copy
    # cp must see that the two names are one file, or it empties it.
    ln tree/1/a/b/file second-name
    cp tree/1/a/b/file second-name || true
    test -s second-name
    rm -r --one-file-system copy second-name
}

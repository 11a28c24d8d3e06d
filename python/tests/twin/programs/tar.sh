# Each round packs what the one before has unpacked.
round() {
    edit tree
    tar --one-file-system --sort=name -cf tree.tar tree
    tar -tvf tree.tar | grep -c '^h'
    cksum tree.tar
    rm -rf before
    mv tree before
    tar -xf tree.tar
    tar --compare -f tree.tar
    describe tree
}

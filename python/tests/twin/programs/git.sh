export GIT_AUTHOR_NAME=twin GIT_AUTHOR_EMAIL=twin@localhost GIT_AUTHOR_DATE='1000000000 +0000'
export GIT_COMMITTER_NAME=twin GIT_COMMITTER_EMAIL=twin@localhost GIT_COMMITTER_DATE='1000000000 +0000'

prepare() {
    git -C tree init -q -b main
    git -C tree add .
    git -C tree commit -qm first
}

round() {
    # Without a refresh, it lists each file whose inode number or change time is not the index's.
    git -C tree diff-index --name-status HEAD
    edit tree
    git -C tree status --porcelain
    git -C tree commit -qam "edit $n"
    rm -rf clone
    git clone -q tree clone
    git -C tree gc -q --prune=now
    git -C clone fsck --no-progress
    git -C clone diff-index --name-status HEAD
    git -C clone rev-parse HEAD
}

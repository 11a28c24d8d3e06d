test "$PWD" = /app/site
test -z "$(git status --porcelain)"
git merge -q "$(git reflog --format='%H %s' | grep -m1 'new city' | cut -d' ' -f1)"
test "$(git rev-list --count main) $(tail -1 about.md)" = "3 Lost work"

test "$(zcat latest.gz | cut -d, -f1 | xargs)" = "Nuuk Oslo Cairo"
test latest.gz -ef data/stations.csv.gz
test -s licenses/GPL-3
test ! -e /usr/share/doc
test ! -e /usr/share/common-licenses

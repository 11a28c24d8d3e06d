module deltabox

go 1.24.0

require golang.org/x/sys v0.38.0

require (
	github.com/bmatcuk/doublestar/v4 v4.10.0
	github.com/checkpoint-restore/go-criu/v7 v7.2.0
	github.com/go-git/go-git/v5 v5.16.5
	golang.org/x/net v0.47.0
	golang.org/x/sync v0.18.0
	google.golang.org/protobuf v1.34.2
)

require (
	github.com/pjbgf/sha1cd v0.3.2 // indirect
	golang.org/x/text v0.31.0 // indirect
)

package steps

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
)

const pieceSize = 4 << 20

// extractScript answers each piece with a line, since a process's input would otherwise pile up in the server's memory.
const extractScript = `command -v tar >/dev/null || { echo 'COPY needs tar in the image' >&2; exit 127; }
cd "$1" || exit
unset TAR_OPTIONS
exec 3>&1
while read -r size && head -c "$size"; do echo >&3; done | tar -x -f - >&2`

// extract has the sandbox unpack what is written, as its root.
func extract(ctx context.Context, box api.Sandbox, dir string, write func(*tar.Writer) error) error {
	options := ownOptions(extractScript, dir)
	options.MaxOutput = maxOutput
	started, err := box.Start("", options).Within(ctx)
	if err != nil {
		return err
	}
	defer started.Discard()
	to := &extractor{ctx: ctx, process: started.Process, last: api.Result{Running: true}}
	pieces := bufio.NewWriterSize(to, pieceSize)
	archive := tar.NewWriter(pieces)
	if err = write(archive); err == nil {
		err = cmp.Or(archive.Close(), pieces.Flush())
	}
	if err != nil && !errors.Is(err, errEnded) {
		return err
	}
	_, _ = to.process.Send(nil, true).Within(ctx) // it may have ended
	for to.last.Running {
		if err := to.listen(); err != nil {
			return err
		}
	}
	return cmp.Or(failureOf(to.last, to.said), err)
}

var errEnded = errors.New("tar has ended before the archive")

type extractor struct {
	ctx     context.Context
	process api.Process
	last    api.Result
	said    []byte
}

func (e *extractor) Write(piece []byte) (int, error) {
	if _, err := e.process.Send(append(fmt.Appendln(nil, len(piece)), piece...), false).Within(e.ctx); err != nil {
		return 0, errors.Join(errEnded, err)
	}
	for e.last.Running {
		if err := e.listen(); err != nil {
			return 0, err
		} else if len(e.last.Stdout) > 0 {
			return len(piece), nil
		}
	}
	return 0, errEnded
}

func (e *extractor) listen() (err error) {
	e.last, err = e.process.Read(call.Forever).Within(e.ctx)
	e.said = endOf(append(e.said, e.last.Stderr...))
	return err
}

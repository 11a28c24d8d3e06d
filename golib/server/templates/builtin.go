package templates

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"deltabox/golib/api"
	"deltabox/golib/fault"
	"deltabox/golib/server/code"
	"deltabox/golib/server/running"
)

// The templates that the SDKs ask for unless they are told another.
const baseName, interpreterName = "base", "code-interpreter-v1"

// The user that E2B's programs expect. The home is the workspace, where diffs look.
const defaultUser, home = "user", "/home/user"

// builtIn is one of the operator's templates, which is made when it is first needed.
type builtIn struct {
	image      string
	making     *semaphore.Weighted // guards checkpoint
	checkpoint string
}

func builtInsOf(options Options) map[string]*builtIn {
	base := &builtIn{image: options.Image, making: semaphore.NewWeighted(1)}
	all := map[string]*builtIn{baseName: base, interpreterName: base}
	for name, image := range options.Templates {
		all[name] = &builtIn{image: image, making: semaphore.NewWeighted(1)}
	}
	return all
}

func (b *builtIn) get(ctx context.Context, c *Catalog, name string) (Version, api.Checkpoint, error) {
	v := Version{TemplateID: name, Name: name, Created: time.Now(), Defaults: running.Defaults{User: defaultUser}, BuiltIn: true}
	if err := b.making.Acquire(ctx, 1); err != nil {
		return v, nil, err
	}
	defer b.making.Release(1)
	if info, err := c.store.Find(nil, b.checkpoint); err == nil {
		v.Checkpoint = b.checkpoint
		return v, info.Checkpoint, nil
	}
	box, err := c.openImage(ctx, b.image)
	if err != nil {
		return v, nil, err
	}
	defer box.Close()
	if err := code.Prepare(ctx, box); err != nil {
		return v, nil, err
	}
	taken, err := box.Checkpoint("").Within(ctx)
	v.Checkpoint, b.checkpoint = taken.ID, taken.ID
	return v, taken.Checkpoint, err
}

// addUser leaves an existing user of that name as it is. Slim images have no useradd.
const addUser = `set -e
if ! grep -q '^user:' /etc/passwd; then
	id=1000
	while grep -q "^[^:]*:[^:]*:$id:" /etc/passwd /etc/group; do id=$((id + 1)); done
	echo "user:x:$id:$id::/home/user:/bin/bash" >>/etc/passwd
	grep -q '^user:' /etc/group || echo "user:x:$id:" >>/etc/group
	[ ! -e /etc/shadow ] || echo 'user:*:1:0:99999:7:::' >>/etc/shadow
fi
chown user:user /home/user
[ ! -e /etc/sudoers ] || echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >>/etc/sudoers`

// openImage gives a sandbox that has the default user. The image may be named by a host path, or be empty.
func (c *Catalog) openImage(ctx context.Context, image string) (*running.Sandbox, error) {
	options, err := c.options.Options(ctx, c.store, image)
	if err != nil {
		return nil, err
	}
	options.Workdir = home
	opened, err := c.store.OpenSandbox(options).Within(ctx)
	if err != nil {
		return nil, err
	}
	box := opened.Sandboxes[0]
	result, err := box.Run(addUser, api.RunOptions{User: "root", MergeOutput: true}).Within(ctx)
	if err == nil && result.ExitCode != 0 {
		err = fault.New(fault.BuildFailed, "the user %q cannot be added: %s", defaultUser, result.Stdout)
	}
	if err != nil {
		box.Close()
		return nil, err
	}
	return running.New(box, running.Defaults{User: defaultUser}), nil
}

package steps

import (
	"context"
	"regexp"
	"strconv"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/fault"
)

// The user that E2B's programs expect. The home is the workspace, where diffs look.
const DefaultUser, Home = "user", "/home/user"

// patience is for scripts of our own, which run an image's programs.
const patience = time.Minute

var isUserName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]{0,31}$`).MatchString

// addUserScript leaves an existing user as it is. Slim images have no useradd, and may get their sudo later.
const addUserScript = `set -e
mkdir -p /etc
[ -s /etc/passwd ] || echo 'root:x:0:0::/root:/bin/sh' >/etc/passwd
[ -s /etc/group ] || echo 'root:x:0:' >/etc/group
append() { [ -z "$(tail -c 1 "$1")" ] || echo >>"$1"; echo "$2" >>"$1"; }
if ! grep -q "^$1:" /etc/passwd; then
	id=1000 shell=/bin/bash
	while grep -q "^[^:]*:[^:]*:$id:" /etc/passwd /etc/group; do id=$((id + 1)); done
	grep -q "^$1:" /etc/group || append /etc/group "$1:x:$id:"
	group=$(grep "^$1:" /etc/group); group=${group#*:*:}; group=${group%%:*}
	[ -x $shell ] || shell=/bin/sh
	password='*'
	[ ! -e /etc/shadow ] || { password=x; append /etc/shadow "$1:*:1:0:99999:7:::"; }
	append /etc/passwd "$1:$password:$id:$group::/home/$1:$shell"
	mkdir -p "/home/$1"
	chown "$id:$group" "/home/$1"
fi
if [ "$2" = true ]; then
	rules=/etc/sudoers
	[ -e $rules ] || { mkdir -p /etc/sudoers.d; rules=/etc/sudoers.d/deltabox; (umask 337; : >>$rules); }
	append $rules "$1 ALL=(ALL:ALL) NOPASSWD: ALL"
fi`

func addUser(ctx context.Context, box api.Sandbox, name string, withSudo bool) error {
	return asRoot(ctx, box, addUserScript, name, strconv.FormatBool(withSudo))
}

// adaptScript makes a login shell keep the PATH that it was given, which most systems' /etc/profile replaces.
const adaptScript = `set -e
chown "$1:" "$2"
if [ -f /etc/profile ] && ! grep -q deltabox_path /etc/profile; then
	profile=$(cat /etc/profile)
	printf '%s\n' 'deltabox_path=$PATH' "$profile" >/etc/profile
	mkdir -p /etc/profile.d
	echo 'export PATH="${deltabox_path:-$PATH}"; unset deltabox_path' >/etc/profile.d/00-deltabox-path.sh
fi
[ -e /tmp ] || mkdir -m 1777 /tmp`

// Adapt gives a new sandbox what E2B's have.
func Adapt(ctx context.Context, box api.Sandbox) error {
	err := addUser(ctx, box, DefaultUser, true)
	if err == nil {
		err = asRoot(ctx, box, adaptScript, DefaultUser, Home)
	}
	if err != nil && ctx.Err() == nil {
		return fault.New(fault.BuildFailed, "the image cannot be given the user %q, which needs /bin/sh and its usual programs: %v", DefaultUser, err)
	}
	return err
}

// asRoot counts on none of the variables that an image or a step has set.
func asRoot(ctx context.Context, box api.Sandbox, script string, arguments ...string) error {
	options := ownOptions(script, arguments...)
	options.Timeout = patience
	_, err := output(ctx, box, "", options)
	return err
}

func ownOptions(script string, arguments ...string) api.RunOptions {
	script = "PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH\n" + script
	return api.RunOptions{Args: append([]string{"/bin/sh", "-c", script, "sh"}, arguments...), User: "root", Dir: "/"}
}

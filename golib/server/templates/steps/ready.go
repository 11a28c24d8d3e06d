package steps

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strconv"

	"deltabox/golib/server/running"
)

// The SDKs' own ready commands. They count on programs that E2B installs in every image, and that a slim one lacks.
var (
	waitForPort    = regexp.MustCompile(`^\[ -n "\$\(ss -Htuln sport = :(\d{1,5})\)" \]$`)
	waitForProcess = regexp.MustCompile(`^pgrep (\S+|'.*') > /dev/null$`)
	waitForURL     = regexp.MustCompile(`^curl -s -o /dev/null -w "%\{http_code\}" '?(http://(?:localhost|127\.0\.0\.1|0\.0\.0\.0)(?::(\d{1,5}))?(?:/[^' ]*)?)'? \| grep -q "(\d{3})"$`)
)

// checkOf gives one attempt at a ready command.
func (r *Runner) checkOf(ctx context.Context, as running.Defaults, command string) (func(context.Context) error, error) {
	if found := waitForURL.FindStringSubmatch(command); found != nil {
		return func(ctx context.Context) error { return r.get(ctx, found[1], cmp.Or(found[2], "80"), found[3]) }, nil
	} else if found := waitForPort.FindStringSubmatch(command); found != nil {
		port, _ := strconv.Atoi(found[1])
		// The states are those of a TCP socket that listens, and of a UDP socket with no peer.
		command = fmt.Sprintf(`on() { cat /proc/net/$1 /proc/net/${1}6 2>/dev/null | grep -Eq ": [0-9A-F]+:%04X [0-9A-F:]+ $2 "; }; on tcp 0A || on udp 07`, port)
	} else if found := waitForProcess.FindStringSubmatch(command); found != nil {
		command = "grep -Eqs -e " + found[1] + " /proc/[0-9]*/comm"
	}
	options, err := r.logIn(ctx, as, command)
	return func(ctx context.Context) error {
		result, err := r.Box.Run("", options).Within(ctx)
		return cmp.Or(err, failureOf(result, result.Stdout))
	}, err
}

// get reaches nothing but a port of the sandbox.
func (r *Runner) get(ctx context.Context, address, port, wanted string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	number, _ := strconv.Atoi(port)
	dial := func(context.Context, string, string) (net.Conn, error) { return r.Box.Dial(number) }
	response, err := (&http.Transport{DialContext: dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return fmt.Errorf("nothing answers at %s", address)
	}
	defer response.Body.Close()
	if strconv.Itoa(response.StatusCode) != wanted {
		return fmt.Errorf("%s answers with the status %d, not %s", address, response.StatusCode, wanted)
	}
	return nil
}

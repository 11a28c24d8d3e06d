package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/proxy"
	"deltabox/golib/sys/fsops"
)

// silence is how long a download may bring nothing.
const silence = time.Minute

// pairEnd is one end of a socket pair, as a proxy.Conn.
type pairEnd struct{ *net.UnixConn }

func (pairEnd) SetLinger(int) error { return nil }

// watched fails a read that waits too long.
type watched struct{ net.Conn }

func (w watched) Read(into []byte) (int, error) {
	_ = w.SetReadDeadline(time.Now().Add(silence)) // the read reports a closed connection
	return w.Conn.Read(into)
}

// client asks the proxy that the build's commands have, so the same rules and routes hold, for redirections too.
func (h *host) client() *http.Client {
	var gate proxy.Gate
	dial := func(context.Context, string, string) (net.Conn, error) {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return nil, err
		}
		ours, errOurs := connOf(pair[0])
		theirs, errTheirs := connOf(pair[1])
		if err := errors.Join(errOurs, errTheirs); err != nil {
			return nil, err
		}
		gate.Admit(h.ctx, h.network, theirs)
		return watched{ours}, nil
	}
	return &http.Client{Transport: &http.Transport{
		Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: "deltabox"}), DialContext: dial, DisableCompression: true, DisableKeepAlives: true,
		OnProxyConnectResponse: func(_ context.Context, _ *url.URL, _ *http.Request, answer *http.Response) error {
			return refusalIn(answer)
		},
	}}
}

func connOf(fd int) (pairEnd, error) {
	file := os.NewFile(uintptr(fd), "proxy")
	defer file.Close()
	conn, err := net.FileConn(file)
	unixConn, _ := conn.(*net.UnixConn)
	return pairEnd{unixConn}, err
}

// refusalIn repeats a plain explanation, such as the proxy's own.
func refusalIn(answer *http.Response) error {
	if answer.StatusCode/100 == 2 {
		return nil
	}
	message := answer.Status
	if strings.HasPrefix(answer.Header.Get("Content-Type"), "text/plain") {
		body, _ := io.ReadAll(io.LimitReader(answer.Body, 400))
		if why := strings.TrimSpace(string(body)); !strings.Contains(message, why) {
			message += ": " + why
		}
	}
	errno := map[int]unix.Errno{http.StatusUnauthorized: unix.EACCES, http.StatusForbidden: unix.EACCES, http.StatusNotFound: unix.ENOENT}[answer.StatusCode]
	return &fault.Error{Code: fault.OS, Errno: errno, Message: message}
}

func (h *host) download(address string) (*os.File, error) {
	request, err := http.NewRequestWithContext(h.ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, fault.New(fault.InvalidArgument, "the URL is malformed")
	}
	file, err := h.fetchFile(request)
	if withURL := new(url.Error); errors.As(err, &withURL) {
		err = withURL.Err
	}
	if err != nil {
		return nil, fault.New(fault.OS, "download %s: %w", request.URL.Redacted(), err)
	}
	return file, nil
}

func (h *host) fetchFile(request *http.Request) (*os.File, error) {
	if h.network == nil {
		return nil, fmt.Errorf("the build has no network: %w", unix.EACCES)
	}
	answer, err := h.client().Do(request)
	if err != nil {
		return nil, err
	}
	defer answer.Body.Close()
	if err := refusalIn(answer); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(h.layout.Path(), os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return nil, err
	}
	var modified unix.Timespec
	if moment, err := http.ParseTime(answer.Header.Get("Last-Modified")); err == nil {
		modified.Sec = moment.Unix()
	}
	if _, err = io.Copy(file, answer.Body); err == nil {
		err = fsops.SetOwnTimes(int(file.Fd()), modified, modified)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

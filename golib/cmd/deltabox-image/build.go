package main

import (
	"context"
	"encoding/gob"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/api"
	"deltabox/golib/build"
	"deltabox/golib/fault"
	"deltabox/golib/oci/catalog"
	"deltabox/golib/oci/source"
	"deltabox/golib/proxy"
	"deltabox/golib/wire"
)

// A build is led by the writer, which calls back on a socket of its own. These are the methods of build.Host.
const (
	findImageCall wire.Method[imageQuery, string]       = "find image"
	downloadCall  wire.Method[string, wire.None]        = "download"
	runCall       wire.Method[build.Command, wire.None] = "run"
	endRunCall    wire.Method[wire.None, wire.None]     = "end run"
	reportCall    wire.Method[build.Report, wire.None]  = "report"
)

type imageQuery struct {
	Name   string
	InFrom bool
}

// build reads its options from standard input, since they hold secrets and any user can see a program's arguments.
func (s *job) build(ctx context.Context) (any, error) {
	var options api.BuildOptions
	if err := gob.NewDecoder(os.Stdin).Decode(&options); err != nil {
		return nil, fmt.Errorf("read the build's options: %w", err)
	}
	request := build.Request{Context: options.Context, Dockerfile: options.Dockerfile, Args: map[string]string{}, Target: options.Target, NoCache: options.NoCache}
	for _, arg := range options.Args {
		name, value, found := strings.Cut(arg, "=")
		if request.Args[name] = value; !found || name == "" {
			return nil, fault.New(fault.InvalidArgument, "the build argument %.40q is not of the form NAME=value", name)
		}
	}
	var tag source.Name
	network, err := proxy.New(options.Network, options.Routes)
	if err == nil && options.Tag != "" {
		tag, err = source.ParseTag(options.Tag)
	}
	if err != nil {
		return nil, err
	}
	if err := s.serveHost(&host{job: s, ctx: ctx, context: options.Context, network: network}); err != nil {
		return nil, err
	}
	id, err := buildCall.Call(s.writer, request)
	if err == nil && options.Tag != "" {
		_, err = rememberCall.Call(s.writer, catalog.Name{Key: tag.Key, Source: tag.Text, ID: id, IsTag: true})
	}
	if err != nil {
		return nil, err
	}
	return findCall.Call(s.writer, id)
}

func (s *job) serveHost(h *host) error {
	_, socket, err := hostSocketCall.CallForFiles(s.writer, false)
	if err != nil {
		return err
	}
	server, err := wire.NewServer(socket[0])
	if err != nil {
		return err
	}
	s.atClose(h.close)
	findImageCall.Handle(server, h.find)
	downloadCall.HandleWithFiles(server, func(_ context.Context, url string) (wire.None, []int, error) {
		file, err := h.download(url)
		return handOver(err, file)
	})
	runCall.HandleWithFiles(server, func(_ context.Context, command build.Command) (wire.None, []int, error) {
		upper, root, err := h.run(command)
		return handOver(err, upper, root)
	})
	endRunCall.Handle(server, wire.NoReply(h.endRun))
	reportCall.Handle(server, wire.NoReply(h.report))
	fault.Go(func() { _ = server.Serve() }, nil) // however it ends, the writer's calls fail
	return nil
}

// handOver closes the files, and gives copies for the server to close.
func handOver(err error, files ...*os.File) (_ wire.None, fds []int, _ error) {
	if err != nil {
		return false, nil, err
	}
	defer wire.CloseFiles(files)
	for _, file := range files {
		fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return false, nil, err // the program is about to end
		}
		fds = append(fds, fd)
	}
	return false, fds, nil
}

// remoteHost is the writer's build.Host.
type remoteHost struct{ *wire.Client }

func (h remoteHost) Find(name string, inFrom bool) (string, error) {
	return findImageCall.Call(h.Client, imageQuery{name, inFrom})
}

func (h remoteHost) Download(url string) (*os.File, error) {
	_, files, err := downloadCall.CallForFiles(h.Client, url)
	if err != nil {
		return nil, err
	}
	return files[0], nil
}

func (h remoteHost) Run(command build.Command) (upper, root *os.File, err error) {
	_, files, err := runCall.CallForFiles(h.Client, command)
	if err != nil {
		return nil, nil, err
	}
	return files[0], files[1], nil
}

// If these two fail, the other process has gone, and the next call says so.
func (h remoteHost) EndRun()                    { _, _ = endRunCall.Call(h.Client, false) }
func (h remoteHost) Report(report build.Report) { _, _ = reportCall.Call(h.Client, report) }

func (w *writer) hostSocket(context.Context, wire.None) (wire.None, []int, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false, nil, fmt.Errorf("make a socket pair: %w", err)
	}
	w.building.Lock()
	defer w.building.Unlock()
	w.host, err = wire.NewClient(os.NewFile(uintptr(pair[0]), "host"))
	return false, pair[1:], err
}

func (w *writer) build(request build.Request) (string, error) {
	w.building.Lock()
	defer w.building.Unlock()
	defer context.AfterFunc(w.ended, w.host.Close)()
	return build.Build(w.ended, w.catalog, request, remoteHost{w.host})
}

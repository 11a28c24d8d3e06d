package store

import (
	"bytes"
	"context"
	"encoding/gob"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/engine/backend"
	"deltabox/golib/engine/output"
	"deltabox/golib/sys/program"
)

func (s *store) BuildImage(options api.BuildOptions) *call.Call[api.Images] {
	var input bytes.Buffer
	var err error
	if options.Context, err = backend.HostPath(options.Context); err == nil {
		err = gob.NewEncoder(&input).Encode(options)
	}
	if err != nil {
		return call.Failed[api.Images](err)
	}
	c := call.New[api.Images](nil)
	talk := program.Talk{Input: input.Bytes(), Progress: c.SetProgress}
	if options.Stream {
		talk.Output = func(isNote bool, data []byte) { c.Stream(isNote, data, output.DefaultLimit) }
	}
	return c.Go(func(ctx context.Context) (api.Images, error) {
		built, err := program.Converse[listedImage](ctx, s.program(imageProgram), s.path, talk, "build")
		return oneImage(built), err
	})
}

func (s *store) ClearBuildCache() *call.Call[api.Bytes] {
	return ask(s, imageProgram, func(freed int64) api.Bytes { return api.Bytes{Bytes: freed} }, "forget")
}

func (s *store) SaveImage(idOrSource, hostPath string) *call.Call[api.Nothing] {
	hostPath, err := backend.Absolute(hostPath)
	if err != nil {
		return call.Failed[api.Nothing](err)
	}
	return ask(s, imageProgram, func(bool) api.Nothing { return api.Nothing{} }, "save", idOrSource, hostPath)
}

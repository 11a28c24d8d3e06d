package store

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/engine/backend"
	"deltabox/golib/fault"
	"deltabox/golib/oci"
	"deltabox/golib/sys/program"
)

// Images are fetched and bases are built by programs of their own, which keep their libraries out of the host's process.
const imageProgram, vmProgram = "deltabox-image", "deltabox-vm"

var _ api.References = (*store)(nil)

// program gives the path of one, which lies beside the helper.
func (s *store) program(name string) string { return filepath.Join(filepath.Dir(s.helper), name) }

func ask[Answer, Result any](s *store, name string, convert func(Answer) Result, command ...string) *call.Call[Result] {
	return call.Go(nil, func(ctx context.Context, progress call.Progress) (Result, error) {
		answer, err := program.Ask[Answer](ctx, s.program(name), s.path, progress, command...)
		return convert(answer), err
	})
}

type listedImage struct {
	oci.Description
	Names []string `json:"names"`
}

func allImages(listed []listedImage) (all api.Images) {
	for _, i := range listed {
		all.Images = append(all.Images, api.Image{
			ID: i.ID, Source: i.Source, Names: i.Names, Bytes: i.Bytes, Created: i.Created, Env: i.Env, WorkingDir: i.WorkingDir, User: i.User,
		})
		config, check := configOf(i.Config)
		all.ImageConfigs, all.Healthchecks = append(all.ImageConfigs, config), append(all.Healthchecks, check)
	}
	return all
}

func configOf(recorded json.RawMessage) (api.ImageConfig, api.Healthcheck) {
	var config struct {
		Entrypoint, Cmd []string
		ExposedPorts    map[string]struct{}
		Healthcheck     api.Healthcheck
	}
	_ = json.Unmarshal(recorded, &config) // a pull has checked it, or has not recorded it
	ports := slices.Sorted(maps.Keys(config.ExposedPorts))
	return api.ImageConfig{Entrypoint: config.Entrypoint, Cmd: config.Cmd, Ports: ports}, config.Healthcheck
}

func oneImage(image listedImage) api.Images { return allImages([]listedImage{image}) }

func (s *store) Images() *call.Call[api.Images] { return ask(s, imageProgram, allImages, "list") }

func (s *store) PullImage(source string) *call.Call[api.Images] {
	return ask(s, imageProgram, oneImage, "pull", source)
}

func (s *store) ResolveImage(idOrSource string) *call.Call[api.ID] {
	return ask(s, imageProgram, func(id string) api.ID { return api.ID{ID: id} }, "resolve", idOrSource)
}

func (s *store) ResolveReference(options api.ReferenceOptions) *call.Call[api.Referenced] {
	text, _ := json.Marshal(options) // it never fails
	return ask(s, imageProgram, func(found api.Referenced) api.Referenced { return found }, "refer", string(text))
}

func (s *store) ReferencesChanged() (changed time.Time, _ error) {
	names, err := os.Stat(filepath.Join(s.path, oci.DirName, oci.NamesDir))
	if errors.Is(err, fs.ErrNotExist) {
		return changed, nil
	} else if err != nil {
		return changed, err
	}
	return names.ModTime(), nil
}

func (s *store) RemoveImage(idOrSource string) *call.Call[api.Images] {
	return ask(s, imageProgram, oneImage, "remove", idOrSource)
}

func (s *store) InstallKernel(hostPath string) *call.Call[api.Nothing] {
	hostPath, err := backend.HostPath(hostPath)
	if err != nil {
		return call.Failed[api.Nothing](err)
	}
	return ask(s, vmProgram, func(string) api.Nothing { return api.Nothing{} }, "kernel", hostPath)
}

func (s *store) BuildBase(options api.BaseOptions) *call.Call[api.Name] {
	why := "build"
	switch {
	case options.Image != "" && options.HostPython != nil:
		return call.Failed[api.Name](fault.New(fault.InvalidArgument, "a base with an image has no Python of the host"))
	case options.Renew:
		why = "renew"
	case options.ToRun:
		why = "run"
	}
	command := []string{"image", why, options.Image}
	if options.Image == "" {
		command = append([]string{"host", why}, pathsOf(options.HostPython)...)
	}
	return ask(s, vmProgram, func(base string) api.Name { return api.Name{Name: base} }, command...)
}

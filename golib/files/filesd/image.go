package filesd

import (
	"context"
	"errors"
	"io/fs"
	"path"

	"deltabox/golib/driver"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/layer"
	"deltabox/golib/files/onimage"
	"deltabox/golib/oci"
	"deltabox/golib/sys/fsops"
)

func (s *Service) settings(request filesrpc.SettingsRequest) (driver.Settings, error) {
	image, err := oci.Open(s.run.Store, request.Image)
	if err != nil {
		return driver.Settings{}, err
	}
	defer image.Close()
	return onimage.Settings(image, request.User)
}

// newImageBase has one volume: a directory of its own, on the image. It keeps the image open.
func (s *Service) newImageBase(id, own string, settings workspaceSettings) (*base, error) {
	image, err := oci.Open(s.run.Store, id)
	if err != nil {
		return nil, err
	}
	root := volume{path: "/", baseDirs: []string{own, s.hostName(image.Root)}}
	return &base{workspaceSettings: settings, image: image, volumes: []volume{root}}, nil
}

func (s *Service) buildImageBase(ctx context.Context, request filesrpc.CreateRequest, dir int) (*base, error) {
	made, err := s.newImageBase(request.Root.Image, dirName(request.Base), workspaceSettingsOf(request.Root))
	if err != nil {
		return nil, err
	}
	if request.Root.Workspace != "" {
		if err = s.importWorkspace(ctx, request.Root.Workspace, dir, made.owner); err == nil {
			err = fsops.InDir(dir, path.Base(driver.Workspace), layer.MakeOpaque) // the image may have one too
		}
	}
	if err == nil {
		err = onimage.Populate(made.image, dir, made.workspace, made.owner)
	}
	if err != nil {
		made.image.Close()
		return nil, err
	}
	return made, nil
}

// reopenImageBase is newImageBase for a stored checkpoint, which names its image and does not hold it.
func (s *Service) reopenImageBase(packed *PackedBase, own string) (*base, error) {
	made, err := s.newImageBase(packed.image, own, packed.workspaceSettings())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, anotherBase("it needs the image %s, with the id %s: pull that into this store", packed.imageSource, packed.image)
	}
	return made, err
}

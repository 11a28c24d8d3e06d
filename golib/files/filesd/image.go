package filesd

import (
	"context"
	"errors"
	"io/fs"

	"deltabox/golib/driver"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/identity"
	"deltabox/golib/files/layer"
	"deltabox/golib/files/layout"
	"deltabox/golib/files/onimage"
	"deltabox/golib/oci"
	"deltabox/golib/sys/fsops"
)

func (s *Service) settings(request filesrpc.SettingsRequest) (settings driver.Settings, _ error) {
	image, err := oci.Open(s.run.Store, request.Image)
	if err != nil {
		return driver.Settings{}, err
	}
	defer image.Close()
	err = s.inImage(image, func(root int) (err error) {
		settings, err = onimage.Settings(image, root, request.User)
		return err
	})
	return settings, err
}

func (s *Service) imageDirs(image *oci.Image) (names []string) {
	for _, dir := range image.Dirs {
		names = append(names, s.hostName(dir))
	}
	return names
}

// inImage gives work the root of an image's files, as a sandbox sees and numbers them.
func (s *Service) inImage(image *oci.Image, work func(root int) error) error {
	mounted, err := s.mounter.Mount(s.imageDirs(image))
	if err != nil {
		return err
	}
	defer mounted.Release()
	return work(mounted.Root)
}

// imageWalk takes an image as one directory, since another store may have divided it into other layers.
func (s *Service) imageWalk(image *oci.Image) walk {
	return func(visit func(string, identity.File) error) error {
		return s.inImage(image, func(root int) error {
			return identity.WalkLayer(root, root, func(e identity.LayerFile) error {
				if e.Path == identity.RootPath { // it is the mount's own, and no sandbox sees the image's
					return nil
				}
				return visit(e.Path, e.File)
			})
		})
	}
}

// newImageBase has one volume: a directory of its own, on the image. It keeps the image open.
func (s *Service) newImageBase(id, own string, settings workspaceSettings) (*base, error) {
	image, err := oci.Open(s.run.Store, id)
	if err != nil {
		return nil, err
	}
	dirs := s.imageDirs(image)
	for _, name := range dirs {
		s.links.forget(name) // it may have been removed and unpacked again since it was searched
	}
	root := volume{path: "/", baseDirs: append([]string{own}, dirs...)}
	return &base{workspaceSettings: settings, image: image, volumes: []volume{root}}, nil
}

func (s *Service) buildImageBase(ctx context.Context, request filesrpc.CreateRequest, dir int) (*base, error) {
	made, err := s.newImageBase(request.Root.Image, dirName(request.Base), workspaceSettingsOf(request.Root))
	if err != nil {
		return nil, err
	}
	if err := s.inImage(made.image, func(image int) error { return s.fillImageBase(ctx, made, &request.Root, image, dir) }); err != nil {
		made.image.Close()
		return nil, err
	}
	return made, nil
}

func (s *Service) fillImageBase(ctx context.Context, b *base, root *driver.Root, image, own int) error {
	places, err := s.placesOf(root)
	if err == nil {
		places, err = onimage.FindPlaces(image, places, root.Workspace != "")
	}
	if err != nil {
		return err
	}
	b.workspace, b.given = places.Workspace, newGivenMounts(places.Points)
	makeDir := func(name string) error { return onimage.MakeDir(image, own, name) }
	if err = s.importWorkspace(ctx, root.Workspace, b, own, makeDir); err == nil && root.Workspace != "" {
		err = fsops.InDir(own, b.workspace[1:], layer.MakeOpaque) // the image may have files there too
	}
	if err == nil {
		err = onimage.Populate(b.image, image, own, b.workspace, b.owner)
	}
	if err != nil {
		return err
	}
	return layout.MakePoints(own, places.Points, makeDir)
}

// reopenImageBase is newImageBase for a stored checkpoint, which names its image and does not hold it.
func (s *Service) reopenImageBase(packed *PackedBase, own string) (*base, error) {
	made, err := s.newImageBase(packed.image, own, packed.workspaceSettings())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, anotherBase("it needs the image %s, with the id %s: pull that into this store", packed.imageSource, packed.image)
	}
	if err == nil {
		made.given = newGivenMounts(packed.points)
	}
	return made, err
}

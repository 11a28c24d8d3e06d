package driver

import (
	"context"
	"os"
)

// Layered is a View whose changes can be read as they lie, which is how a build makes a layer of them.
type Layered interface {
	// OpenChanges gives the root volume's upper directory, and its overlay. They last as long as the view, which must
	// never have been sealed.
	OpenChanges(ctx context.Context) (upper, root *os.File, err error)
}

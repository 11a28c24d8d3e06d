package native

import (
	"fmt"
	"math"
	"os"

	"deltabox/golib/driver"
	"deltabox/golib/sys/cpus"
)

// processors are shared out among the sandboxes of all this program's stores.
var processors cpus.Pool

// withProcessors chooses those of a new sandbox, from the ones that this program may use. Return them when it ends.
func withProcessors(limits driver.Limits) (driver.Limits, error) {
	if limits.Processors = (cpus.Set{}); limits.CPUs <= 0 {
		return limits, nil
	}
	allowed, err := cpus.Of(os.Getpid())
	if err != nil {
		return limits, fmt.Errorf("find the host's processors: %w", err)
	}
	limits.Processors = processors.Take(int(min(limits.CPUs, math.MaxInt32)), allowed)
	return limits, nil
}

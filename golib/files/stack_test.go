package files

import (
	"math/rand/v2"
	"slices"
	"testing"

	"deltabox/golib/files/filesrpc"
)

// history plays the merge policy with merges that finish at once, and in which no change replaces another.
type history struct {
	stack           stack
	pinned          []filesrpc.ID
	lastID          filesrpc.ID
	written, copied int64
	deepest         int
}

func (h *history) step(weight int64) {
	h.lastID++
	h.written += weight
	step := h.stack.steps() + 1
	h.stack = slices.Concat(stack{{id: h.lastID, weight: weight, first: step, last: step}}, h.stack).shortened(h.pinned)
	h.deepest = max(h.deepest, len(h.stack))
	if start, end := h.stack.nextRun(h.pinned); start < end {
		h.lastID++
		merged := &layer{id: h.lastID, first: h.stack[end-1].first, last: h.stack[start].last}
		for _, l := range h.stack[start:end] {
			merged.weight += l.weight
		}
		h.copied += merged.weight
		h.stack[start].merged = append(h.stack[start].merged, merged)
	}
}

func (h *history) expectWhole(t *testing.T) {
	t.Helper()
	next := h.stack.steps()
	for _, l := range h.stack {
		if l.last != next {
			t.Fatalf("a layer ends at step %d, where %d was due", l.last, next)
		}
		next = l.first - 1
	}
	if next != 0 {
		t.Fatalf("the first %d steps are lost", next)
	}
}

func TestDepthAndCopyingStaySmall(t *testing.T) {
	const steps = 5000
	random := rand.New(rand.NewPCG(1, 1))
	for name, c := range map[string]struct {
		weight func(step int) int64
		depth  int
	}{
		"small":     {func(int) int64 { return 8 << 10 }, 16},
		"large":     {func(int) int64 { return 100 << 20 }, heavyDepth + 2},
		"growing":   {func(step int) int64 { return int64(step) << 10 }, heavyDepth + 2},
		"shrinking": {func(step int) int64 { return int64(steps-step) << 10 }, heavyDepth + 2},
		"wild":      {func(int) int64 { return 1 << (12 + random.IntN(18)) }, heavyDepth + 8},
	} {
		var h history
		for step := range steps {
			h.step(c.weight(step))
		}
		h.expectWhole(t)
		t.Logf("%s: depth %d, each byte copied %.1f times", name, h.deepest, float64(h.copied)/float64(h.written))
		if h.deepest > c.depth || h.copied > 12*h.written {
			t.Errorf("%s: too deep, or too much copied", name)
		}
	}
}

func TestAHeavyLayerIsNotCopiedForLightOnes(t *testing.T) {
	var h history
	h.step(1 << 30)
	heavy := h.stack[0]
	for range 1000 {
		h.step(100 << 10)
	}
	if h.stack[len(h.stack)-1] != heavy {
		t.Error("the heavy layer was merged")
	}
}

func TestAPinnedLayerStaysUntilItIsFreed(t *testing.T) {
	var h history
	for range softDepth + 1 {
		h.step(1)
	}
	pinned := h.stack[2] // its merge has finished, and is not in use yet
	h.pinned = []filesrpc.ID{pinned.id}
	for range 100 {
		h.step(1)
	}
	h.expectWhole(t)
	if !slices.Contains(h.stack, pinned) || h.deepest > 16 {
		t.Fatalf("the pinned layer is gone, or held the stack at depth %d", h.deepest)
	}
	h.pinned = nil
	for range 100 {
		h.step(1)
	}
	h.expectWhole(t)
	if slices.Contains(h.stack, pinned) {
		t.Error("the freed layer was never merged")
	}
}

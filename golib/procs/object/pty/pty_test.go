package pty

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/testneeds"
)

func openPair(t *testing.T) Pair {
	t.Helper()
	master, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		testneeds.Missing(t, "this machine has no pseudo-terminals: %v", err)
	}
	p := Pair{Master: master}
	if err := p.set(unix.TIOCSPTLCK, false); err != nil {
		t.Fatal(err)
	}
	if p.Slave, err = OpenSlave(master, unix.O_RDWR|unix.O_NONBLOCK); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { unix.Close(p.Slave); unix.Close(master) })
	return p
}

// flood writes until the queue stays full. How much that takes depends on the sizes of the writes.
func flood(p Pair, random *rand.Rand, sizes []int) (written []byte) {
	for range 3 {
		for {
			text := make([]byte, sizes[random.IntN(len(sizes))])
			for i := range text {
				text[i] = byte('a' + random.IntN(26))
			}
			n, _ := unix.Write(p.Slave, text)
			if n <= 0 {
				break
			}
			written = append(written, text[:n]...)
		}
		time.Sleep(time.Millisecond)
	}
	return written
}

func TestFullOutputFitsAgain(t *testing.T) {
	sizes := []int{1, 80, 255, 256, 257, 512, 1000, 1791, 1792, 2048, 3584, 9000}
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func() []int { return []int{sizes[random.IntN(len(sizes))], sizes[random.IntN(len(sizes))]} }
		original, restored := openPair(t), openPair(t)
		unread := flood(original, random, pick())
		for range random.IntN(8) {
			n, _ := unix.Read(original.Master, make([]byte, 1+random.IntN(lineBuffer)))
			unread = append(unread[max(n, 0):], flood(original, random, pick())...)
		}
		state, err := original.Read()
		if err == nil {
			err = restored.Write(state)
		}
		if err != nil {
			t.Fatalf("seed %d, with %d bytes unread: %v", seed, len(unread), err)
		}
		for _, p := range []Pair{original, restored} {
			if got := slices.Concat(readAll(p.Master, false)...); !bytes.Equal(got, unread) {
				t.Fatalf("seed %d: read %d bytes that are not the %d written", seed, len(got), len(unread))
			}
		}
	}
}

//go:build ignore

// For each line of input, drops a part of its heap, gives that back to the kernel, and allocates again. It answers
// with a checksum of all that it holds.
package main

import (
	"bufio"
	"fmt"
	"hash/crc32"
	"math/rand"
	"os"
	"runtime/debug"
	"time"
)

func main() {
	chance := rand.New(rand.NewSource(1))
	held := make([][]byte, 48)
	allocate := func() {
		for n := range held {
			if held[n] == nil {
				held[n] = make([]byte, 64<<10+chance.Intn(512<<10))
				chance.Read(held[n][:len(held[n])*3/4])
			}
		}
	}
	allocate()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		for range 12 {
			held[chance.Intn(len(held))] = nil
		}
		debug.FreeOSMemory()
		time.Sleep(20 * time.Millisecond)
		allocate()
		sum := crc32.NewIEEE()
		for _, part := range held {
			sum.Write(part)
		}
		fmt.Println(sum.Sum32())
	}
}

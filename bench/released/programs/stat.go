//go:build ignore

// Answers each line with the microseconds that a stat of its argument takes.
package main

import (
	"bufio"
	"fmt"
	"os"
	"time"
)

const calls = 5000

func main() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		start := time.Now()
		for range calls {
			if _, err := os.Stat(os.Args[1]); err != nil {
				panic(err)
			}
		}
		fmt.Println(time.Since(start).Seconds() * 1e6 / calls)
	}
}

//go:build ignore

// Walks a tree that it keeps adding to, and checks that each file is still the one that it first saw. Built without
// cgo it is static, and makes its own system calls.
package main

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func status(info fs.FileInfo) *syscall.Stat_t { return info.Sys().(*syscall.Stat_t) }

// mislisted counts the entries of a directory whose d_ino is not their st_ino.
func mislisted(path string) (count int) {
	directory := must(os.Open(path))
	defer directory.Close()
	buffer := make([]byte, 4096)
	for {
		records := buffer[:must(syscall.ReadDirent(int(directory.Fd()), buffer))]
		if len(records) == 0 {
			return count
		}
		for len(records) > 0 {
			length := binary.NativeEndian.Uint16(records[16:])
			name, _, _ := strings.Cut(string(records[19:length]), "\x00")
			if binary.NativeEndian.Uint64(records) != status(must(os.Lstat(path+"/"+name))).Ino {
				count++
			}
			records = records[length:]
		}
	}
}

func walk(known map[string]fs.FileInfo) {
	var changed, wrong int
	files := map[[2]uint64]bool{}
	check(filepath.WalkDir("tree", func(path string, entry fs.DirEntry, err error) error {
		check(err)
		info := must(entry.Info())
		files[[2]uint64{status(info).Dev, status(info).Ino}] = true
		if known[path] == nil {
			known[path] = info
		} else if !os.SameFile(known[path], info) {
			changed++
		}
		if entry.IsDir() {
			wrong += mislisted(path)
		}
		return nil
	}))
	fmt.Println("names", len(known), "files", len(files), "changed", changed, "mislisted", wrong)
}

func main() {
	known := map[string]fs.FileInfo{}
	held := must(os.Open("tree/0/a/b/file"))
	for round := 1; ; round++ {
		name := strconv.Itoa(round)
		check(os.Mkdir("tree/new"+name, 0o755))
		check(os.WriteFile("tree/new"+name+"/file", []byte(name), 0o644))
		check(os.Link("tree/0/a/b/file", "tree/new"+name+"/link"))
		for range 3 {
			walk(known)
			time.Sleep(10 * time.Millisecond)
		}
		info := must(held.Stat())
		if !os.SameFile(info, known["tree/new"+name+"/link"]) {
			panic("a new link is not the file that is held open")
		}
		fmt.Println("links", status(info).Nlink)

		fmt.Println("round", round)
		if _, err := os.Stat("/tmp/twin/stop"); err == nil || name == os.Getenv("ROUNDS") {
			return
		}
	}
}

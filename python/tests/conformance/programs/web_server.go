//go:build ignore

// The server of common.WebClient, with Go. Each word passes through a timer and a garbage collection.
package main

import (
	"fmt"
	"log"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"
)

func main() {
	file, err := os.Create("words.log")
	if err != nil {
		log.Fatal(err)
	}
	var mutex sync.Mutex
	var words []string
	http.HandleFunc("POST /{word}", func(w http.ResponseWriter, r *http.Request) {
		mutex.Lock()
		defer mutex.Unlock()
		time.Sleep(20 * time.Millisecond)
		words = append(words, r.PathValue("word"))
		fmt.Fprintln(file, r.PathValue("word"))
		runtime.GC()
		fmt.Fprint(w, "added")
	})
	http.HandleFunc("GET /", func(w http.ResponseWriter, _ *http.Request) {
		mutex.Lock()
		defer mutex.Unlock()
		fmt.Fprintln(w, os.Getpid(), strings.Join(words, " "))
	})
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[1], nil))
}

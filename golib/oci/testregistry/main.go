// Command testregistry serves images from memory, on loopback, for the Python tests.
// It prints its address, and ends with its standard input. Its argument, if any, is the USER:PASSWORD to demand.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"

	"github.com/google/go-containerregistry/pkg/registry"
)

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	if len(os.Args) > 1 {
		handler = demanding(os.Args[1], handler)
	}
	go func() { log.Fatal(http.Serve(listener, handler)) }()
	fmt.Println(listener.Addr())
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func demanding(credentials string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
		if user, password, _ := request.BasicAuth(); user+":"+password == credentials {
			next.ServeHTTP(reply, request)
			return
		}
		reply.Header().Set("WWW-Authenticate", `Basic realm="tests"`)
		reply.WriteHeader(http.StatusUnauthorized)
	})
}

package main

// #include "internal.h"
import "C"

import (
	"unsafe"

	"deltabox/golib/proxy"
)

func (a *arguments) network(options *C.db_sandbox_options) proxy.Options {
	network := proxy.Options{Allow: a.texts("network", options.network, options.network_count), Getenv: getenv}
	if options.routes == nil && options.route_count > 0 {
		a.reject("routes is NULL")
		return network
	}
	for _, route := range unsafe.Slice(options.routes, options.route_count) {
		network.Routes = append(network.Routes,
			proxy.Route{Origin: a.text("origin", route.origin), Headers: a.texts("headers", route.headers, route.header_count)})
	}
	return network
}

//export dbgoExpose
func dbgoExpose(id C.db_sandbox_t, port C.int, hostPort *C.int) *C.db_error {
	return guard(func() error {
		if hostPort == nil {
			return errNoResult
		}
		box, err := sandboxes.Get(uint64(id))
		if err != nil {
			return err
		}
		exposed, err := box.Expose(int(port))
		*hostPort = C.int(exposed)
		return err
	})
}

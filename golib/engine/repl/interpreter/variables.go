package interpreter

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"sync"

	"deltabox/golib/fault"
)

const maxName = 1024

// codec goes with each request, which keeps it out of the memory of interpreters that never need it.
var codec = sync.OnceValue(func() []byte { return parts("values", "variables") })

// CheckVariable refuses what a frame cannot carry. The interpreter knows which names are identifiers.
func CheckVariable(name string, value []byte) error {
	if len(name) > maxName || strings.Contains(name, "\n") {
		return fault.New(fault.InvalidArgument, "%.80q is not the name of a Python variable", name)
	}
	if len(name)+len(value) >= MaxSource {
		return fault.New(fault.TooLarge, "the value takes 1 GiB or more: use a file")
	}
	return nil
}

// Set is the request that sets a variable, in pieces, so that the value is not copied.
func Set(version int, name string, value []byte) [][]byte {
	if version == 0 {
		return asCell(name, value, "assign(namespace, name, data)")
	}
	header := binary.LittleEndian.AppendUint32([]byte{setFrame}, uint32(len(name)+1+len(value)))
	return [][]byte{slices.Concat(codec(), header, []byte(name+"\n")), value}
}

// Get is the request for a variable.
func Get(version int, name string) [][]byte {
	if version == 0 {
		return asCell(name, nil, `found = {"application/cbor": b"".join(look_up(namespace, name))}
display(type("Value", (), {"_repr_mimebundle_": lambda *_, **__: found})())`)
	}
	return [][]byte{slices.Concat(codec(), frame(getFrame, name+"\n"))}
}

// asCell serves the interpreter of a stored checkpoint that knows only cells. It uses no name that a user may have bound.
func asCell(name string, value []byte, action string) [][]byte {
	const cell = `(lambda b: __import__("builtins").exec(b("%s"), {"__name__": "deltabox", "name": b("%s").decode(), ` +
		`"data": b("%s"), "namespace": __import__("__main__").__dict__}))(__import__("binascii").a2b_base64)`
	text := base64.StdEncoding.EncodeToString
	return [][]byte{frame(codeFrame, fmt.Sprintf(cell, text([]byte(source("values")+action)), text([]byte(name)), text(value)))}
}

// Package messages has the types of messages.proto. After a change to that, run `go generate` here, which needs only Go.
package messages

//go:generate go run -trimpath ./generate

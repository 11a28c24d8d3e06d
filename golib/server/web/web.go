// Package web is how all of the server's routes read JSON, answer and fail.
package web

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"syscall"

	"deltabox/golib/fault"
)

// MaxJSON bounds the body of a request that carries no file and no code.
const MaxJSON = 1 << 20

// Error is a failure with its status, in the form that E2B's SDKs read.
type Error struct {
	Status  int    `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Fail makes an Error.
func Fail(status int, format string, values ...any) error {
	return &Error{status, fmt.Sprintf(format, values...)}
}

// Unsupported refuses a part of E2B's protocol by name.
func Unsupported(what string) error {
	return Fail(http.StatusNotImplemented, "DeltaBox does not support %s", what)
}

var (
	byCode = map[fault.Code]int{
		fault.InvalidArgument: http.StatusBadRequest, fault.BuildFailed: http.StatusBadRequest, fault.OS: http.StatusBadRequest,
		fault.CheckpointNotFound: http.StatusNotFound,
		fault.RolledBack:         http.StatusConflict, fault.Conflict: http.StatusConflict, fault.InterpreterBusy: http.StatusConflict,
		// The SDKs take a 409 from a pause to mean that the sandbox is paused already.
		fault.UnsupportedState: http.StatusUnprocessableEntity,
		fault.TooLarge:         http.StatusRequestEntityTooLarge,
		fault.Cancelled:        http.StatusRequestTimeout,
		fault.HostUnsupported:  http.StatusNotImplemented,
		fault.SandboxClosed:    http.StatusBadGateway,
		fault.LimitExceeded:    http.StatusInsufficientStorage,
	}
	byErrno = map[syscall.Errno]int{
		syscall.ENOENT: http.StatusNotFound, syscall.EEXIST: http.StatusConflict, syscall.EIO: http.StatusInternalServerError,
		syscall.ENOSPC: http.StatusInsufficientStorage, syscall.EDQUOT: http.StatusInsufficientStorage,
	}
)

// From gives any error its status.
func From(err error) *Error {
	if known, is := errors.AsType[*Error](err); is {
		return &Error{known.Status, err.Error()}
	} else if large, is := errors.AsType[*http.MaxBytesError](err); is {
		return &Error{http.StatusRequestEntityTooLarge, fmt.Sprintf("the request is larger than %d bytes", large.Limit)}
	}
	flat := fault.From(err)
	status := byCode[flat.Code]
	if exact := byErrno[flat.Errno]; flat.Code == fault.OS && exact != 0 {
		status = exact
	} else if status == 0 {
		status = http.StatusInternalServerError
	}
	return &Error{status, flat.Message}
}

// Handler is one that may fail before it has answered.
type Handler func(http.ResponseWriter, *http.Request) error

func (h Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h(w, r); err != nil {
		Refuse(w, err)
	}
}

// Refuse answers with an error.
func Refuse(w http.ResponseWriter, err error) {
	failure := From(err)
	_ = Reply(w, failure.Status, failure)
}

// Reply answers with a value, or with no body if that is nil. It gives nil, since a client that has gone cannot be told.
func Reply(w http.ResponseWriter, status int, value any) error {
	if value == nil {
		w.WriteHeader(status)
		return nil
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value)
	return nil
}

// Read decodes a body of up to limit bytes. An empty one leaves the value as it is.
func Read(r *http.Request, limit int64, into any) error {
	if r.ContentLength > limit {
		return &http.MaxBytesError{Limit: limit}
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, limit))
	if err != nil || len(body) == 0 {
		return err
	}
	if err := json.Unmarshal(body, into); err != nil {
		return Fail(http.StatusBadRequest, "the request is not the JSON that this route takes: %v", err)
	}
	return nil
}

// NoRoute is the last of each set of routes.
var NoRoute = Handler(func(_ http.ResponseWriter, r *http.Request) error {
	return Unsupported(fmt.Sprintf("%s %.200s", r.Method, r.URL.Path))
})

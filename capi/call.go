package main

// #include "internal.h"
import "C"

import "deltabox/golib/api/call"

//export dbgoCallPoll
func dbgoCallPoll(id C.db_call_t, timeout C.int64_t, result **C.db_result) *C.db_error {
	return guard(func() error {
		if result == nil {
			return errNoResult
		}
		c, err := calls.Get(uint64(id))
		if err != nil {
			return err
		}
		event, happened := c.Poll(duration(timeout))
		switch {
		case !happened:
			return nil
		case !event.Done:
			if err = deliver(event.Piece, result); err != nil {
				dbgoCallFree(id) // an error is the end of a call
			}
			return err
		}
		_ = calls.Remove(uint64(id), nil)
		if event.Err != nil {
			return event.Err
		}
		return deliver(event.Value, result)
	})
}

//export dbgoCallFd
func dbgoCallFd(id C.db_call_t, fd *C.int) *C.db_error {
	return guard(func() error {
		if fd == nil {
			return errNoResult
		}
		c, err := calls.Get(uint64(id))
		if err != nil {
			return err
		}
		descriptor, err := c.Descriptor()
		*fd = C.int(descriptor)
		return err
	})
}

//export dbgoCallProgress
func dbgoCallProgress(id C.db_call_t, done, total *C.int64_t) *C.db_error {
	return guard(func() error {
		if done == nil || total == nil {
			return errNoResult
		}
		c, err := calls.Get(uint64(id))
		if err != nil {
			return err
		}
		moved, all := c.Progress()
		*done, *total = C.int64_t(moved), C.int64_t(all)
		return nil
	})
}

//export dbgoCallCancel
func dbgoCallCancel(id C.db_call_t) *C.db_error {
	return guard(func() error {
		c, err := calls.Get(uint64(id))
		if err == nil {
			c.Cancel()
		}
		return err
	})
}

//export dbgoCallFree
func dbgoCallFree(id C.db_call_t) {
	C.db_error_free(guard(func() error { return calls.Remove(uint64(id), (*call.Call).Abandon) }))
}

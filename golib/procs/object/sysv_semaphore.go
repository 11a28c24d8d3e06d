package object

import (
	"math"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ptrace"
)

var semaphoreClass = ipcClass{name: "semaphores", prefix: "sem", get: unix.SYS_SEMGET, ctl: unix.SYS_SEMCTL, statusByIndex: 18}

const (
	getAll, setAll = 13, 17
	undoAtExit     = 0x1000 // SEM_UNDO
	// semaphoresAtOnce keeps a batch's arguments within the stub.
	semaphoresAtOnce = 4096
)

// semaphoreStatus is struct semid64_ds.
type semaphoreStatus struct {
	perm     unix.SysvIpcPerm `stored:"perm"`
	operated int64            `stored:"operated"`
	_        int64            `stored:"2"`
	_        int64            `stored:"3"`
	_        int64            `stored:"4"`
	count    int64            `stored:"count"`
	_        int64            `stored:"6"`
	_        int64            `stored:"7"`
}

// semaphoreOperation is struct sembuf.
type semaphoreOperation struct {
	index         uint16
	change, flags int16
}

// semaphores is a System V semaphore set.
type semaphores struct {
	id          int             `stored:"id"`
	status      semaphoreStatus `stored:"status"`
	values      []uint16        `stored:"values"`
	adjustments []adjustment    `stored:"adjustments"`
}

// adjustment is what SEM_UNDO has the kernel add to a semaphore when a process ends.
type adjustment struct {
	process int `stored:"process"`
	index   int `stored:"index"`
	amount  int `stored:"amount"`
}

func captureSemaphores(c *capturer) (ipcObjects, error) {
	return listIPC(semaphoreClass, func(id int, status semaphoreStatus) (ipcObject, error) {
		s := &semaphores{id: id, status: status, values: make([]uint16, status.count)}
		_, err := semaphoreClass.control(id, getAll, unsafe.Pointer(&s.values[0]))
		for process := 0; process < len(c.scope.Processes) && status.operated != 0; process++ {
			for first := 0; first < len(s.values) && err == nil; first += semaphoresAtOnce {
				err = s.findAdjustments(c.scope.Processes[process].Task, process, first)
			}
		}
		return s, err
	})
}

// shift gives operations that change a process's adjustment of a semaphore, and leave its value as it is.
func (s *semaphores) shift(index, amount int) (operations []semaphoreOperation) {
	for amount != 0 {
		step := max(-1<<14, min(amount, 1<<14)) // there is this much room either above the value or below it
		pair := []semaphoreOperation{{uint16(index), int16(-step), undoAtExit | unix.IPC_NOWAIT}, {uint16(index), int16(step), unix.IPC_NOWAIT}}
		if between := int(s.values[index]) - step; between < 0 || between > math.MaxInt16 {
			slices.Reverse(pair)
		}
		operations, amount = append(operations, pair...), amount-step
	}
	return operations
}

// probe adds a call that changes nothing, and fails with ERANGE if a shift would take the adjustment
// out of 16 bits. Nothing else shows an adjustment.
func (s *semaphores) probe(b *ptrace.Batch, index, amount int) ptrace.Call {
	impossible := semaphoreOperation{index: uint16(index), flags: unix.IPC_NOWAIT} // to find it zero
	if s.values[index] == 0 {
		impossible.change = -1
	}
	operations := append(s.shift(index, amount), impossible)
	return b.Try(unix.SYS_SEMOP, s.id, ptrace.PutAll(b, operations), len(operations))
}

func outOfRange(b *ptrace.Batch, call ptrace.Call) bool { return b.Result(call) == -int(unix.ERANGE) }

func (s *semaphores) findAdjustments(task *ptrace.Task, process, first int) error {
	var b ptrace.Batch
	var calls [][2]ptrace.Call
	for index := first; index < min(first+semaphoresAtOnce, len(s.values)); index++ {
		calls = append(calls, [2]ptrace.Call{s.probe(&b, index, math.MinInt16), s.probe(&b, index, math.MaxInt16)})
	}
	if err := task.Run(&b); err != nil {
		return err
	}
	for i, pair := range calls {
		negative := outOfRange(&b, pair[0])
		if !negative && !outOfRange(&b, pair[1]) {
			continue
		}
		amount, err := s.measure(task, first+i, negative)
		if err != nil {
			return err
		}
		s.adjustments = append(s.adjustments, adjustment{process, first + i, amount})
	}
	return nil
}

// measure finds an adjustment of a known sign by bisection.
func (s *semaphores) measure(task *ptrace.Task, index int, negative bool) (int, error) {
	sign, limit := 1, math.MaxInt16
	if negative {
		sign, limit = -1, -math.MinInt16
	}
	size := 1 // it is at least this
	for step := 1 << 14; step > 0; step >>= 1 {
		var b ptrace.Batch
		call := s.probe(&b, index, sign*(limit+1-size-step))
		if err := task.Run(&b); err != nil {
			return 0, err
		}
		if outOfRange(&b, call) {
			size += step
		}
	}
	return sign * size, nil
}

func (s *semaphores) create(r *rebuilder) error {
	operate := func(task *ptrace.Task, operations []semaphoreOperation) error {
		var b ptrace.Batch
		b.Call("operate on a semaphore", unix.SYS_SEMOP, s.id, ptrace.PutAll(&b, operations), len(operations))
		return task.Run(&b)
	}
	if s.status.operated != 0 { // programs take a time of last operation to mean that the set is ready
		r.afterwards(func() error { return operate(r.scope.Init, slices.Concat(s.shift(0, 1), s.shift(0, -1))) })
	}
	for _, a := range s.adjustments {
		r.afterwards(func() error { return operate(r.task(a.process), s.shift(a.index, a.amount)) })
	}
	return semaphoreClass.make(s.id, unsafe.Pointer(&s.status), len(s.values), func() error {
		_, err := semaphoreClass.control(s.id, setAll, unsafe.Pointer(&s.values[0]))
		return err
	})
}

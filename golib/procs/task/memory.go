package task

// RestrictsMemory reports a setting that stays with the process's memory through a fork, and binds whoever gets that.
func (p *Process) RestrictsMemory() bool { return p.writeExecute != 0 || p.hugePagesOff != 0 }

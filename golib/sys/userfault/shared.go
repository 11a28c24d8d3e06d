package userfault

// TrackSharedWrites is TrackWrites for shared memory, whose marks a process can get round. So it asks for the events
// Remap and Remove too, and the thread that causes one waits until it has been read.
func (fd FD) TrackSharedWrites() error {
	const version, remap, remove, sharedMemory, asynchronous = 0xaa, 1 << 2, 1 << 3, 1 << 12, 1 << 15
	return fd.request(apiRequest, &[5]int{version, remap | remove | sharedMemory | asynchronous})
}

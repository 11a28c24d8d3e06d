package api

// FileDetails are the calls on files that only the server needs.
type FileDetails interface{}

package api

// Interpreters are those that a sandbox has beside its first.
type Interpreters interface{}

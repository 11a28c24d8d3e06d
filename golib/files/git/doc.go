// Package git answers what git would say of a file, by reading a repository's files. It runs no program, so it works
// where there is no git, and no hook, filter or setting of a workload's can act on the host.
package git

//go:build race

package testhelper

func init() { race = true }

package interpreter

import "testing"

func TestTheGreetingFitsInAPipe(t *testing.T) {
	if size := len(program.Greeting); size > 60<<10 {
		t.Errorf("the greeting has %d bytes, which leaves the first request too little of 64 KiB", size)
	}
}

package monitor

import (
	"strings"
	"sync"
	"unicode"
)

const consoleBytes = 2000

// console keeps the end of what Firecracker and the guest print.
type console struct {
	mu   sync.Mutex
	tail []byte
}

func (c *console) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tail = append(c.tail, data...)
	c.tail = c.tail[max(len(c.tail)-consoleBytes, 0):]
	return len(data), nil
}

// quote gives it as the end of a message, with nothing that a terminal would obey.
func (c *console) quote() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	text := strings.TrimSpace(strings.Map(func(r rune) rune {
		if r == '\n' || unicode.IsPrint(r) {
			return r
		}
		return -1
	}, string(c.tail)))
	if text == "" {
		return ""
	}
	return "; its console ends:\n" + text
}

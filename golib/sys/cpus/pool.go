package cpus

import (
	"math/rand/v2"
	"slices"
	"sync"
)

// Pool counts the users of each processor. Its zero value is ready.
type Pool struct {
	mu    sync.Mutex
	users map[int]int
}

// Take gives the count processors of allowed that have the fewest users, or all if it has no more.
// Among equals it starts at random, since other programs have pools of their own.
func (p *Pool) Take(count int, allowed Set) Set {
	numbers := allowed.Numbers()
	if count = min(count, len(numbers)); count <= 0 {
		return Set{}
	}
	first := count * rand.IntN(len(numbers)/count)
	numbers = slices.Concat(numbers[first:], numbers[:first])
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.users == nil {
		p.users = map[int]int{}
	}
	slices.SortStableFunc(numbers, func(a, b int) int { return p.users[a] - p.users[b] })
	for _, number := range numbers[:count] {
		p.users[number]++
	}
	return From(numbers[:count]...)
}

// Return undoes Take.
func (p *Pool) Return(taken Set) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, number := range taken.Numbers() {
		p.users[number]--
	}
}

// Package undo keeps the reverse of each step beside the step.
package undo

// Stack is a list of things to undo. Defer Run at once, and call Keep on success.
type Stack struct{ steps []func() }

// Add registers the reverse of the step just taken.
func (s *Stack) Add(step func()) { s.steps = append(s.steps, step) }

// Keep forgets the registered steps.
func (s *Stack) Keep() { s.steps = nil }

// Run undoes the steps, newest first.
func (s *Stack) Run() {
	for len(s.steps) > 0 {
		last := len(s.steps) - 1
		step := s.steps[last]
		s.steps = s.steps[:last]
		step()
	}
}

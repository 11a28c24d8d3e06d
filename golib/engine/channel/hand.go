package channel

import (
	"slices"

	"deltabox/golib/driver"
)

// Hand is Send for data that will never change. That needs no copy, unless other data is waiting.
func (s *Set) Hand(id driver.ChannelID, data []byte) {
	if !s.IsOpen(id) || s.Unsent(id) > 0 {
		s.Send(id, data)
		return
	}
	s.ends[id].Unsent = slices.Clip(data)
	s.flush(s.ends[id])
}

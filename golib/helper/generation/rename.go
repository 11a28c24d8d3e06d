package generation

import "deltabox/golib/helper/seccomp"

func (s *Service) answerRename(_ *sandbox, request *seccomp.Request) { s.listener.Continue(request) }

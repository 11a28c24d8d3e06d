package filesd

// RunDir is the path of the run directory, which lasts as long as the service.
func (s *Service) RunDir() string { return s.run.Path }

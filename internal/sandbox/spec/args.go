package spec

// Platform is the --platform of the extra args, which are normalized.
func (s Settings) Platform(h Host) string {
	extra, _ := s.extra(h)
	return extra.Platform
}

// PublishesPorts reports whether the extra args hold any of the host's ports.
func (s Settings) PublishesPorts(h Host) bool {
	extra, _ := s.extra(h)
	return len(extra.Ports) > 0
}

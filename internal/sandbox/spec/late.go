package spec

import "slices"

// Late returns the sources of the credential files and read-only directories
// that a new container would mount, and one with the given targets has not.
func (s Settings) Late(targets []string, h Host) (sources []string) {
	check := func(entries []string, wantDir bool) {
		for _, entry := range entries {
			source, target := splitEntry(entry)
			if slices.Contains(targets, target) {
				continue
			}
			if _, err := h.shareable(source, wantDir); err == nil {
				sources = append(sources, source)
			}
		}
	}
	check(s.CredentialFiles, false)
	check(s.ReadOnlyDirs, true)
	return sources
}

// ReadOnlyTargets returns where the credential files and read-only directories go.
func (s Settings) ReadOnlyTargets() (targets []string) {
	for _, entry := range slices.Concat(s.CredentialFiles, s.ReadOnlyDirs) {
		_, target := splitEntry(entry)
		targets = append(targets, target)
	}
	return targets
}

package spec

// The values of Settings.Project.
const (
	ProjectCopy = "copy"
	ProjectLive = "live"
	ProjectNone = "none"
)

// HasProject reports whether the sandbox has a project.
func (s Settings) HasProject() bool { return s.Project == ProjectCopy || s.Project == ProjectLive }

// withProjectOf settles the fields that go with Project, for a merge. A live project's
// directory is mounted as HostDir, and that mount never outlasts the project, which alone
// covers its .git.
func (s Settings) withProjectOf(was Settings) Settings {
	switch {
	case s.Project == "":
		if s.ProjectDir, s.ProjectStart = was.ProjectDir, was.ProjectStart; was.HasProject() && value(s.HostDir) == "" {
			s.HostDir = was.HostDir
		} else if was.HasProject() && value(s.HostDir) != value(was.HostDir) {
			s.Project, s.ProjectDir, s.ProjectStart = ProjectNone, "", "" // a plain mount is asked for in its place
		}
	case s.Project == ProjectLive:
		s.HostDir = new(s.ProjectDir)
	case s.Project == ProjectCopy && was.HostDir != nil, was.Project == ProjectLive && s.HostDir == nil:
		s.HostDir = new("")
	}
	return s
}

// projectInEffect writes the project so that [Compare] sees another work tree as a change,
// and names a live one once.
func (s Settings) projectInEffect() Settings {
	if s.Project == ProjectLive {
		s.HostDir = nil
	}
	if s.HasProject() {
		s.Project += " of " + s.ProjectDir
	} else {
		s.Project = ProjectNone
	}
	return s
}

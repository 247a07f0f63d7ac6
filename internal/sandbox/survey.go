package sandbox

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/sandbox/link"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
)

const (
	surveyVersion = 1
	// maxSeed is the largest archive that is unpacked into memory at each start.
	maxSeed = 1 << 20
)

// A survey is what an image has in the directories that hutch mounts over. A helper
// finds that out once, and it is then kept in the cache under the image's id.
type survey struct {
	Version int                    `json:"version"`
	Dirs    map[string]surveyedDir `json:"dirs"`
	Capable []wire.Text            `json:"capable,omitzero"` // see wire.Survey
}

type surveyedDir struct {
	Content spec.Content `json:"content,omitzero"`
	// Archive has the directory, unless that is larger than maxSeed.
	Archive []byte `json:"archive,omitzero"`
	// Real and Mounts are as in wire.SurveyedDir.
	Real   wire.Text   `json:"real,omitzero"`
	Mounts []wire.Text `json:"mounts,omitzero"`
}

// survey returns the survey of the image that r's container runs, or nil if the
// container needs none or the engine cannot run a helper.
func (m *Manager) survey(ctx context.Context, r *Record) (*survey, error) {
	_, able := m.Engine.(engine.Images)
	if !able || m.isHelper || r.Settings.Layout == spec.LayoutImage && r.privileged() {
		return nil, nil
	}
	s := &survey{}
	// A snapshot differs from its image only where no mount covered it.
	if readStored(m.surveyPath(r, nil), surveyVersion, s) != nil {
		path := m.surveyPath(r, r.LayerHas)
		// Of the sandboxes that start together from a new image, one takes the survey.
		ctx, unlock, err := diskStore{lock: path + ".lock"}.Lock(ctx)
		if err != nil {
			return nil, err
		}
		defer unlock()
		if readStored(path, surveyVersion, s) != nil {
			if s, err = m.takeSurvey(ctx, r); errors.Is(err, errors.ErrUnsupported) {
				return nil, nil // the program has supplied the guest of an older hutch
			} else if err != nil {
				return nil, err
			}
			m.writeJSON(path, s) // without it, the next sandbox is only slower
		}
	}
	for _, dir := range r.LayerHas {
		s.Dirs[dir] = surveyedDir{Content: spec.Large, Real: cmp.Or(s.Dirs[dir].Real, wire.Text(dir)), Mounts: s.Dirs[dir].Mounts}
	}
	return s, nil
}

// surveyPath has the runtime in its key, because not every runtime shows a file's attributes.
func (m *Manager) surveyPath(r *Record, changed []string) string {
	key := fmt.Sprint(r.Image.ID, " ", r.Image.Arch, " ", r.Settings.Runtime, " ", changed)
	return filepath.Join(m.Dirs.Surveys(), fmt.Sprintf("%.12x.json", sha256.Sum256([]byte(key))))
}

func (m *Manager) takeSurvey(ctx context.Context, r *Record) (*survey, error) {
	s := &survey{Version: surveyVersion, Dirs: map[string]surveyedDir{}}
	return s, m.withImageHelper(ctx, r, nil, func(l *link.Link) error {
		reply, err := l.Call(ctx, wire.Request{Op: wire.OpSurvey, Paths: wire.Texts(spec.Covered)})
		if err != nil || reply.Survey == nil {
			return err
		}
		s.Capable = reply.Survey.Capable
		for _, found := range reply.Survey.Dirs {
			dir := surveyedDir{Real: found.Real, Mounts: found.Mounts}
			if found.Real != "" {
				if dir.Archive, err = packSmall(ctx, l, found); err != nil {
					return fmt.Errorf("cannot read %s in the image %s: %w", found.Path, r.Settings.Image, err)
				}
			}
			dir.Content = classify(found, dir.Archive)
			s.Dirs[string(found.Path)] = dir
		}
		return nil
	})
}

// packSmall returns nil for a directory whose archive would be larger than maxSeed.
func packSmall(ctx context.Context, l *link.Link, dir wire.SurveyedDir) (archive []byte, err error) {
	err = l.Do(ctx, wire.Request{Op: wire.OpPack, System: true, Path: dir.Real, Skip: dir.Mounts}, func(s *wire.Stream) (err error) {
		archive, err = io.ReadAll(io.LimitReader(s.Pipe(), maxSeed+1))
		return err
	})
	if len(archive) > maxSeed {
		return nil, err
	}
	return archive, err
}

func classify(dir wire.SurveyedDir, archive []byte) spec.Content {
	entries := tar.NewReader(bytes.NewReader(archive))
	entries.Next() // the directory itself
	switch _, err := entries.Next(); {
	case dir.Real != dir.Path:
		return spec.Other
	case archive == nil:
		return spec.Large
	case err == io.EOF:
		return spec.Empty
	}
	return spec.Small
}

// contents is nil if s is.
func (s *survey) contents() map[string]spec.Content {
	if s == nil {
		return nil
	}
	all := map[string]spec.Content{}
	for path, dir := range s.Dirs {
		all[path] = dir.Content
	}
	return all
}

// uncovered lists the directories that hutch would mount over, and that are in the container's layer.
func (r *Record) uncovered() []string {
	return slices.DeleteFunc(slices.Clone(spec.Covered), r.mounted)
}

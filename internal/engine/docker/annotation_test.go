package docker

import (
	"errors"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/engine"
)

func TestAnnotationsAndPause(t *testing.T) {
	onEach(t, func(r rig) {
		spec := sleeper()
		spec.Labels = map[string]string{"hutch-test": spec.Name}
		id := r.start(spec)
		wantAnnotation := func(want string) {
			r.Helper()
			got, err := r.Annotation(r.ctx, id)
			listed, listErr := r.ListAnnotated(r.ctx, spec.Labels)
			if err != nil || listErr != nil || got != want || len(listed) != 1 || listed[0].Annotation != want {
				r.Fatalf("got %.40q and %d containers (%v, %v), want %.40q", got, len(listed), err, listErr, want)
			}
		}
		wantVolumes := func(id string, want int) {
			r.Helper()
			if annotations, err := r.annotations(r.ctx, id); err != nil || len(annotations[id]) != want {
				r.Errorf("there are %d volumes (%v), want %d", len(annotations[id]), err, want)
			}
		}
		wantAnnotation("")
		for _, annotation := range []string{strings.Repeat("x", engine.MaxAnnotation), "é = \"two\",\nlines"} {
			r.ok(r.SetAnnotation(r.ctx, id, annotation))
			wantAnnotation(annotation)
		}
		wantError(r, r.SetAnnotation(r.ctx, id, strings.Repeat("x", engine.MaxAnnotation+1)), "over the limit")
		wantVolumes(id, 1)

		if err := r.Pause(r.ctx, id); !r.facts.Rootless || !errors.Is(err, engine.ErrUnsupported) {
			r.ok(errors.Join(err, r.Pause(r.ctx, id)))
			if state := r.find(id).State; state != engine.Paused {
				r.Errorf("the container is %s", state)
			}
		}
		r.ok(r.Remove(r.ctx, id, true))
		wantVolumes(id, 0)
		r.is(r.SetAnnotation(r.ctx, id, "late"), engine.ErrNotFound)
		wantVolumes(id, 0)

		id = r.create(sleeper())
		r.ok(r.SetAnnotation(r.ctx, id, "orphan"))
		r.env.CLI(r, "rm", id)
		_, err := r.ListAnnotated(r.ctx, spec.Labels)
		r.ok(err)
		wantVolumes(id, 0)
	})
}

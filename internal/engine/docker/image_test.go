package docker

import (
	"context"
	"slices"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/engine"
)

func TestImportCommitRemove(t *testing.T) {
	onEach(t, func(r rig) {
		repository := unique()
		refs := []string{repository + ":committed", repository + ":imported", repository + "-more/x:imported"}
		r.Cleanup(func() {
			for _, ref := range refs {
				r.ok(r.RemoveImage(context.Background(), ref))
			}
		})
		for _, ref := range refs[1:] {
			r.ok(r.Import(r.ctx, ref, archive(file{"name", 0o644, ref})))
		}

		spec := sleeper()
		spec.Labels = map[string]string{"kept": "a b=c"}
		id := r.start(spec)
		r.sh(id, "echo saved >/mark")
		r.ok(r.Commit(r.ctx, id, refs[0], true))
		r.expect(id, "echo running", "running")
		image, err := r.Image(r.ctx, refs[0])
		r.ok(err)
		if image.Labels["kept"] != "a b=c" || !slices.Equal(image.Entrypoint, spec.Entrypoint) {
			r.Errorf("committed %+v", image)
		}
		for want, repository := range map[int]string{2: repository, 1: repository + "-more/x", 0: repository + "-none"} {
			got, err := r.ImageRefs(r.ctx, repository)
			if len(got) != want || err != nil || want == 2 && !slices.Equal(got, refs[:2]) {
				r.Errorf("%s has %q, %v", repository, got, err)
			}
		}

		spec.Name, spec.Image = unique(), refs[0]
		copied := r.start(spec)
		r.expect(copied, "cat /mark", "saved")
		r.is(r.RemoveImage(r.ctx, refs[0]), engine.ErrConflict)
		r.ok(r.Remove(r.ctx, copied, true))
		r.ok(r.RemoveImage(r.ctx, refs[0]))
		_, err = r.Image(r.ctx, refs[0])
		r.is(err, engine.ErrNotFound)

		for _, bad := range []string{"", "Upper:1", "a b", "../containers/" + id, "x?y"} {
			_, err := r.Image(r.ctx, bad)
			wantError(r, err, "is not an image's name")
			wantError(r, r.Pull(r.ctx, bad, "", nil), "is not an image's name")
		}
	})
}

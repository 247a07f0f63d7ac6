package kube

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/shell"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// waitScript is a pod's first process. It becomes the guest when it is woken, once
// that has been copied in, and gives up if nobody comes within five minutes.
func (s shape) waitScript() string {
	// The kubelet makes every volume open to all.
	modes := map[string]string{"/root": "700", "/run": "755", "/tmp": "1777", "/var/tmp": "1777"}
	var script strings.Builder
	for _, m := range s.Mounts {
		if mode := modes[m.Target]; mode != "" && m.Claim == "" {
			fmt.Fprintf(&script, "chmod %s %s\n", mode, m.Target)
		}
	}
	return `trap 'go=1' USR1; trap exit TERM
` + script.String() + `waited=0
until [ "$go" ] || [ -e ` + wokenFile + ` ]; do
  [ $((waited += 1)) -le 300 ] || exit 1
  sleep 1 & wait $!
done
kill -9 $! 2>/dev/null; wait
exec ` + strings.Join(s.Command, " ")
}

// wake is the command that makes waitScript become the guest. It does nothing to
// a first process that is the guest already. The signal is the quick way, and the
// file is for the nodes where AppArmor lets an exec send none.
const (
	wake      = "{ { true >" + wokenFile + "; kill -USR1 1; } 2>/dev/null; true; }"
	wokenFile = wire.Program + ".woken"
)

// Boot makes the container's pod, copies the archive in, and starts the guest.
// The guest of a closed pod does not start until the network has been checked.
func (c *cluster) Boot(ctx context.Context, id, dir string, archive func(*engine.Image) (io.Reader, error)) (notices []string, err error) {
	r, err := c.record(ctx, id)
	if err != nil {
		return nil, err
	}
	s, err := r.shape()
	if err != nil {
		return nil, err
	}
	id, labels := r.id(), s.podLabels(r)
	if s.Closed {
		if err := c.checkPolicies(ctx, labels, s.Unchecked); err != nil {
			return nil, err
		}
	}
	defer func() {
		if err != nil {
			c.abandon(ctx, id)
		}
	}()
	found, err := c.launch(ctx, id, s, labels)
	if err != nil {
		return nil, err
	}
	files, err := archive(&found.image)
	if err != nil {
		return nil, err
	}
	if !s.Closed || s.Unchecked {
		if s.Unchecked {
			notices = append(notices, "accept_unenforced_network is on, so nothing has checked that the sandbox is cut off from the network")
		}
		_, err = c.deliver(ctx, id, dir, files, wake)
		return notices, err
	}
	targets, err := c.reachable(ctx, s, found, func(witness string, image *engine.Image, then string) (string, error) {
		files, err := archive(image)
		if err != nil {
			return "", err
		}
		return c.deliver(ctx, witness, dir, files, then)
	})
	if err != nil {
		return nil, err
	}
	output, err := c.deliver(ctx, id, dir, files, wakeIfCutOff(targets))
	if reached := parseReached(output); err != nil && len(reached) > 0 {
		return nil, unenforced("the cluster does not enforce NetworkPolicy: under a deny-all policy, the pod reached " + reached[0])
	}
	return nil, err
}

// launch brings a pod to running, and reads its probe's report.
func (c *cluster) launch(ctx context.Context, id string, s shape, labels map[string]string) (*report, error) {
	p, err := c.run(ctx, id, s.manifest(id, labels))
	if err != nil {
		return nil, fmt.Errorf("the pod of %s cannot start: %w", s.Image, err)
	}
	text, err := c.log(ctx, id, url.Values{"container": {probeContainer}})
	if err != nil {
		return nil, err
	}
	found, err := parseReport(text)
	if err != nil {
		return nil, fmt.Errorf("cannot use the image %s: %w", s.Image, err)
	}
	found.image.ID = cmp.Or(p.sandbox().ImageID, s.Image)
	return found, nil
}

// CopyIn needs the container to be running, and its directories to exist.
func (c *cluster) CopyIn(ctx context.Context, id, dir string, archive io.Reader) error {
	_, err := c.deliver(ctx, id, dir, archive, "true")
	return err
}

// Start has nothing to add to Boot, since a new pod is empty.
func (c *cluster) Start(ctx context.Context, id string) error {
	p, err := c.pod(ctx, id)
	if err == nil && p.state() != engine.Running {
		return errors.New("its pod ended as it started")
	}
	return err
}

// deliver unpacks an archive in a pod, and then runs a script there.
func (c *cluster) deliver(ctx context.Context, id, dir string, archive io.Reader, then string) (output string, err error) {
	input, err := unpacker(dir, archive, then)
	if err != nil {
		return "", err
	}
	// The script is not in the arguments, which the API server logs.
	output, err = c.runIn(ctx, id, []string{"sh", "-c", `IFS= read -r script && eval "$script"`}, input)
	if err != nil {
		err = fmt.Errorf("cannot start the guest in the pod: %w", err)
	}
	return output, err
}

// unpacker turns an archive into a line for sh, followed by the guest program.
// That needs no tar: the line has the other files, and ends by copying the rest.
func unpacker(dir string, archive io.Reader, then string) (io.Reader, error) {
	var steps []string
	var program []byte
	for files := tar.NewReader(archive); ; {
		h, err := files.Next()
		if err == io.EOF {
			break
		} else if err != nil {
			return nil, err
		}
		content, err := io.ReadAll(files)
		if err != nil {
			return nil, err
		}
		name := path.Join(dir, h.Name)
		if name == wire.Program {
			program = content
			steps = append(steps, fmt.Sprintf("{ rm -f %s 2>/dev/null; cat >%[1]s; }", shell.Quote(name)))
		} else if h.Typeflag == tar.TypeReg {
			steps = append(steps, ": >"+shell.Quote(name))
			// printf may be a program, whose arguments have a limit.
			for part := range slices.Chunk(content, 16<<10) {
				steps = append(steps, fmt.Sprintf(`printf %%b '%s' >>%s`, escape(part), shell.Quote(name)))
			}
		}
		steps = append(steps, fmt.Sprintf("chmod %o %s", h.Mode, shell.Quote(name)))
	}
	return io.MultiReader(strings.NewReader(strings.Join(append(steps, then), " && ")+"\n"), bytes.NewReader(program)), nil
}

// escape writes bytes for printf's %b, inside single quotes, on one line.
func escape(data []byte) (text []byte) {
	for _, b := range data {
		if b < ' ' || b > '~' || b == '\'' || b == '\\' {
			text = fmt.Appendf(text, `\0%03o`, b)
		} else {
			text = append(text, b)
		}
	}
	return text
}

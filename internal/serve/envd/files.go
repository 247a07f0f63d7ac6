package envd

import (
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// fileQuery takes the user from the URL alone, which is what a signature covers.
func (c *call) fileQuery() (path string) {
	query := c.r.URL.Query()
	c.user = query.Get("username")
	return query.Get("path")
}

func download(c *call) error {
	name := c.fileQuery()
	if err := checkPaths(name); err != nil {
		return err
	}
	return c.do(wire.Request{Op: wire.OpFetch, Path: wire.Text(name)}, func(s *wire.Stream) error {
		if _, err := s.RecvReply(nil); err != nil {
			return err
		}
		header := c.w.Header()
		header.Set("Content-Type", cmp.Or(mime.TypeByExtension(path.Ext(name)), "application/octet-stream"))
		header.Set("Content-Disposition", mime.FormatMediaType("inline", map[string]string{"filename": path.Base(name)}))
		// A page that the agent wrote must not run with the server's origin.
		header.Set("Content-Security-Policy", "sandbox")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-store")
		var body io.Writer = c.w
		// Clients offer gzip in a list by habit, and alone when a program asks for it.
		if c.r.Header.Get("Accept-Encoding") == "gzip" {
			header.Set("Content-Encoding", "gzip")
			body, _ = gzip.NewWriterLevel(c.w, gzip.BestSpeed)
		}
		if _, err := s.Pipe().WriteTo(body); err != nil {
			panic(http.ErrAbortHandler) // Otherwise a part of the file would pass for the whole.
		}
		if zipped, ok := body.(*gzip.Writer); ok {
			zipped.Close()
		}
		return nil
	})
}

// maxDrained is how much of an upload that has failed is read all the same.
const maxDrained = 64 << 20

// An uploading is a request's files, as far as they have come.
type uploading struct {
	*call
	labels  map[string]string
	written []object
	weight  int // of written
}

func upload(c *call) error {
	name := c.fileQuery()
	limit := cmp.Or(c.MaxUpload, defaultMaxUpload)
	if c.r.ContentLength > limit {
		return tooLarge(limit)
	}
	labels, err := readLabels(c.r.Header)
	if err != nil {
		return err
	}
	body, err := decompress(c.r.Body, c.r.Header.Get("Content-Encoding"))
	if err != nil {
		return err
	}
	body = http.MaxBytesReader(nil, io.NopCloser(body), limit)
	u := &uploading{call: c, labels: labels, written: []object{}}
	switch kind, params, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type")); kind {
	case "application/octet-stream":
		err = u.store(name, body)
	case "multipart/form-data":
		err = u.storeParts(name, multipart.NewReader(body, params["boundary"]))
	default:
		err = failf(invalidArgument, "the content type %q is not supported; send multipart/form-data or application/octet-stream", kind)
	}
	if err == nil {
		c.sendJSON(http.StatusOK, u.written)
		return nil
	}
	// A client that is still sending would see a broken connection, not the reason.
	if c.ctx.Err() == nil {
		io.CopyN(io.Discard, body, maxDrained)
	}
	return err
}

func readLabels(header http.Header) (map[string]string, error) {
	labels, size := map[string]string{}, 0
	for name, values := range header {
		if key, ok := strings.CutPrefix(strings.ToLower(name), "x-metadata-"); ok && key != "" {
			labels[key], size = values[0], size+len(key)+len(values[0])
			if maxKey := 255 - len(wire.LabelPrefix); len(key) > maxKey || size > wire.MaxLabels {
				return nil, failf(invalidArgument, "the metadata is over the limit of %d bytes for a key, or %d in all", maxKey, wire.MaxLabels)
			}
		}
	}
	return labels, nil
}

func (u *uploading) storeParts(name string, parts *multipart.Reader) error {
	for {
		part, err := parts.NextRawPart()
		switch {
		case err == io.EOF && len(u.written) == 0:
			return failf(invalidArgument, `the form has no file; send each in a field named "file"`)
		case err == io.EOF:
			return nil
		case err != nil:
			return readFailure(err)
		case part.FormName() != "file":
			continue
		case name != "" && len(u.written) > 0:
			return failf(invalidArgument, "the form has more than one file for the path %q, and only the first was written; leave the path out of the URL", name)
		}
		if err := u.store(cmp.Or(name, fileName(part)), part); err != nil {
			return err
		}
	}
}

// fileName keeps the directories that [multipart.Part.FileName] drops, and
// undoes the escapes of the HTML standard, which both SDKs' forms use.
func fileName(part *multipart.Part) string {
	_, params, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
	return strings.NewReplacer("%22", `"`, "%0A", "\n", "%0D", "\r").Replace(params["filename"])
}

func (u *uploading) store(name string, content io.Reader) error {
	if err := checkPaths(name); err != nil {
		return err
	}
	req := wire.Request{Op: wire.OpStore, Path: wire.Text(name), Stateless: wire.Stateless{Labels: u.labels}}
	entry, err := onlyEntry(u.send(req, clientReader{content}))
	if err != nil {
		return err
	}
	u.weight += entry.weight()
	if u.weight > maxGathered {
		return failf(outOfRange, "only the first %d files were written; send the rest in another request", len(u.written)+1)
	}
	info := object{"name": entry.Name, "path": entry.Path, "type": "file"}
	if entry.Metadata != nil {
		info["metadata"] = entry.Metadata
	}
	u.written = append(u.written, info)
	return nil
}

// A clientReader marks its errors as the client's.
type clientReader struct{ io.Reader }

func (r clientReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && err != io.EOF {
		err = readFailure(err)
	}
	return n, err
}

func readFailure(err error) error {
	if over, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return tooLarge(over.Limit)
	}
	return cutShort(err)
}

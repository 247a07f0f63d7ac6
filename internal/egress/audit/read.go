package audit

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"time"
)

const pollInterval = 100 * time.Millisecond

// Entries yields the entries, oldest first. With follow it then waits for more
// until ctx ends, which is not an error. Damaged lines are skipped. An error
// is the last thing yielded.
func (l Log) Entries(ctx context.Context, follow bool) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		// The last two files stay open: a writer that opened one just before
		// it was rotated may still add a line.
		var files []*tail
		defer func() {
			for _, t := range files {
				t.file.Close()
			}
		}()
		for {
			var err error
			if files, err = l.openNew(files); err != nil {
				yield(Entry{}, err)
				return
			}
			for _, t := range files {
				if !t.drain(ctx, yield) {
					return
				}
			}
			for ; len(files) > 2; files = files[1:] {
				files[0].file.Close()
			}
			if !follow {
				return
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(pollInterval):
			}
		}
	}
}

// openNew appends to files those of the log's files that it lacks.
func (l Log) openNew(files []*tail) ([]*tail, error) {
	known := len(files)
	// Newest first, so that a rotation in between shows one file twice and
	// does not hide one.
next:
	for _, path := range []string{l.path, l.older()} {
		f, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return files, err
		}
		info, err := f.Stat()
		if err != nil {
			f.Close()
			return files, err
		}
		for _, t := range files {
			if os.SameFile(t.info, info) {
				f.Close()
				continue next
			}
		}
		files = append(files, &tail{file: f, info: info})
	}
	if len(files) == known+2 {
		files[known], files[known+1] = files[known+1], files[known]
	}
	return files, nil
}

// A tail is an open file and how much of it has been read.
type tail struct {
	file   *os.File
	info   fs.FileInfo
	offset int64
}

// drain yields the whole lines not yet read, and reports whether to go on.
func (t *tail) drain(ctx context.Context, yield func(Entry, error) bool) bool {
	if info, err := t.file.Stat(); err == nil && info.Size() < t.offset {
		t.offset = 0 // Someone has emptied the file.
	}
	r := bufio.NewReaderSize(io.NewSectionReader(t.file, t.offset, 1<<62), 64<<10)
	for ctx.Err() == nil {
		line, err := r.ReadSlice('\n')
		if err == io.EOF {
			return true
		} else if err != nil && err != bufio.ErrBufferFull {
			yield(Entry{}, err)
			return false
		}
		t.offset += int64(len(line))
		// A full disk leaves half a line in front of the next one.
		line = line[max(0, bytes.LastIndex(line, []byte(`{"version":`))):]
		var e Entry
		if json.Unmarshal(line, &e) == nil && e.Version > 0 && !yield(e, nil) {
			return false
		}
	}
	return false
}

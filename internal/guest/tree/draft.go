package tree

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"
)

// TempName is a name for a file that is not yet whole.
func TempName() string { return ".hutch-" + rand.Text()[:12] }

// draftPrefix starts the names that sweep may delete.
const draftPrefix = ".hutch-draft-"

func draftName() string { return draftPrefix + rand.Text()[:12] }

// A draft is a file that takes its real name only once it is whole. Where the
// system allows, it has no name until then, so a killed process leaves nothing.
// Elsewhere it has a hidden name and a lock, and the next copy sweeps it away.
type draft struct {
	*os.File
	dir  dir
	name string   // empty if it has none
	lock *os.File // a second descriptor, so that the lock outlasts File
}

// newDraft makes a draft in d. If the draft needs a name and swept is false, it
// sweeps d first, and sets swept.
func newDraft(d dir, swept *bool) (*draft, error) {
	if f, err := d.createUnnamed(); err == nil {
		return &draft{File: f, dir: d}, nil
	}
	if !*swept {
		sweep(d)
		*swept = true
	}
	return newNamedDraft(d)
}

func newNamedDraft(d dir) (*draft, error) {
	name := draftName()
	f, err := d.open(name, os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return nil, err
	}
	lock, err := d.open(name, os.O_RDONLY|syscall.O_NONBLOCK)
	if err == nil {
		markInUse(lock)
	}
	return &draft{f, d, name, lock}, nil
}

// publish gives the draft its name. Unless replace is set, it fails if the name is taken.
func (f *draft) publish(name string, replace bool) error {
	if f.name == "" {
		return f.dir.create(name, replace, func(name string) error { return f.dir.linkUnnamed(f.File, name) })
	}
	// A network file system may report a failed write only now.
	if err := f.Close(); err != nil {
		return err
	}
	if !replace {
		return f.dir.link(f.dir, f.name, name)
	}
	return f.dir.rename(f.name, name)
}

// rewound returns the draft to be read from its start, also if publish has failed.
func (f *draft) rewound() (*os.File, error) {
	r := cmp.Or(f.lock, f.File)
	_, err := r.Seek(0, io.SeekStart)
	return r, err
}

// discard releases the draft, whether or not it was published.
func (f *draft) discard() {
	f.Close()
	if f.name != "" {
		f.dir.remove(f.name)
		f.lock.Close()
	}
}

// create has makeAt make a file. If the name is taken and replace is set, it has
// the file made under another name, and renames that.
func (d dir) create(name string, replace bool, makeAt func(name string) error) error {
	err := makeAt(name)
	if !replace || !errors.Is(err, fs.ErrExist) {
		return err
	}
	temp := draftName()
	if err := makeAt(temp); err != nil {
		return err
	}
	defer d.remove(temp) // a rename between two names of one file leaves both
	return d.rename(temp, name)
}

// sweep deletes the drafts in d whose processes have ended.
func sweep(d dir) {
	listing, err := d.openDir(".")
	if err != nil {
		return
	}
	defer listing.close()
	names, _ := listing.file.Readdirnames(0)
	for _, name := range names {
		if !strings.HasPrefix(name, draftPrefix) || len(name) != len(draftName()) {
			continue
		}
		// A draft that is new and empty may be about to be locked.
		info, err := d.lstat(name)
		if err != nil || !info.Mode().IsRegular() || info.Size() == 0 && time.Since(info.ModTime()) < time.Minute {
			continue
		}
		if f, err := d.open(name, os.O_RDWR|syscall.O_NONBLOCK); err == nil {
			if abandoned(f) {
				d.remove(name)
			}
			f.Close()
		}
	}
}

// Package guestbin gets the guest as a program for a given CPU.
package guestbin

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"hash/crc32"
	"sync"
)

// Arches are the CPUs that the guest is built for.
var Arches = [...]string{"amd64", "arm64"}

// Source says where to get the guest.
type Source struct {
	// Supply, if set, is the only place that is asked.
	Supply func(arch string) ([]byte, error)
	// Cache is the directory for guests that are built here.
	Cache string
	// Building, if set, is called before a build, which takes some seconds.
	Building func()
}

// Get returns the supplied guest, else the embedded one, else one built from
// the embedded source. The caller must not change it.
func (s Source) Get(ctx context.Context, arch string) ([]byte, error) {
	if s.Supply != nil {
		program, err := s.Supply(arch)
		if err == nil {
			err = check(program, arch)
		}
		if err != nil {
			return nil, fmt.Errorf("the guest that was supplied for %s: %w; supply those that hutch guest writes", arch, err)
		}
		return program, nil
	}
	if program, ok := loaded.Load(arch); ok {
		return program.(*loadedGuest).program, nil
	}
	program, err := embedded(arch), error(nil)
	if program == nil {
		program, err = s.cached(ctx, arch)
	}
	if err == nil {
		loaded.Store(arch, &loadedGuest{program, sync.OnceValue(func() string { return checksum(program) })})
	}
	return program, err
}

// loaded has each CPU's guest once this process has read it, which takes milliseconds of every start.
var loaded sync.Map

type loadedGuest struct {
	program  []byte
	checksum func() string
}

// Checksum tells one guest from another in a file's name. It is worked out only once for
// a guest that is hutch's own, since every start needs it.
func Checksum(program []byte) string {
	for _, value := range loaded.Range {
		if g := value.(*loadedGuest); len(g.program) == len(program) && &g.program[0] == &program[0] {
			return g.checksum()
		}
	}
	return checksum(program)
}

func checksum(program []byte) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE(program)) }

func check(program []byte, arch string) error {
	f, err := elf.NewFile(bytes.NewReader(program))
	if err != nil {
		return fmt.Errorf("it is not a Linux program: %w", err)
	}
	if want := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[arch]; f.Machine != want {
		return fmt.Errorf("it is for another CPU, %v", f.Machine)
	}
	// A download or a copy may have been cut short.
	for _, p := range f.Progs {
		if p.Off+p.Filesz > uint64(len(program)) {
			return errors.New("it is not a Linux program, but only the start of one")
		}
	}
	return nil
}

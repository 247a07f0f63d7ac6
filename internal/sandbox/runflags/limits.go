package runflags

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"github.com/hutch-sandbox/hutch/internal/engine"
)

func parseSize(text string) (int64, error) {
	size, err := units.RAMInBytes(text)
	// A size that overflows comes back as one end of the range or the other.
	if err != nil || size < 0 || size > 1<<60 {
		return 0, fmt.Errorf("%s is not a size; write something like 512m or 2g", quoteName(text))
	}
	return size, nil
}

func parseSwap(text string) (int64, error) {
	if text == "-1" {
		return -1, nil
	}
	return parseSize(text)
}

func parseCPUs(text string) (float64, error) {
	cpus, err := strconv.ParseFloat(text, 64)
	if err != nil || !(cpus == 0 || cpus >= 0.01 && cpus <= 1e6) {
		return 0, fmt.Errorf("%s is not a number of CPUs; write 0.01 or more, or 0 for no limit", quoteName(text))
	}
	return cpus, nil
}

// parseCount reads a limit, of which -1 and 0 both mean none.
func parseCount(text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < -1 {
		return 0, fmt.Errorf("%s is not a count; write a whole number", quoteName(text))
	}
	return max(n, 0), nil
}

func (p *parser) setStorage(text string) (err error) {
	key, size, _ := strings.Cut(text, "=")
	if !strings.EqualFold(key, "size") {
		return errors.New("the only option that hutch takes is size, as in size=20g")
	}
	p.spec.Disk, err = parseSize(size)
	return err
}

func (p *parser) setUlimit(text string) error {
	u, err := units.ParseUlimit(text)
	if err != nil {
		return fmt.Errorf("%w; write something like nofile=1024:4096", err)
	}
	p.spec.Ulimits = slices.DeleteFunc(p.spec.Ulimits, func(old engine.Ulimit) bool { return old.Name == u.Name })
	p.spec.Ulimits = append(p.spec.Ulimits, engine.Ulimit{Name: u.Name, Soft: u.Soft, Hard: u.Hard})
	return nil
}

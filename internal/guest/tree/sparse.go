package tree

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
)

// A file with holes travels in GNU tar's PAX 1.0 form. Its content in the archive
// starts with a map: the number of extents, and then the offset and length of
// each, as decimal lines, padded to a whole block. The extents' data follows.

// maxExtents keeps a map within the megabyte that archive/tar reads, at twenty
// bytes to a number.
const maxExtents = 25_000

// fitMap collects extents, and counts the smallest holes as data if there would
// otherwise be too many.
func fitMap(all iter.Seq[extent]) (data []extent) {
	for x := range all {
		if data = append(data, x); len(data) == 4*maxExtents {
			data = merge(data, maxExtents-1)
		}
	}
	return merge(data, maxExtents-1)
}

// merge joins extents across the smallest holes, until at most n are left.
func merge(data []extent, n int) []extent {
	if len(data) <= n {
		return data
	}
	holes := make([]int64, len(data)-1)
	for i := range holes {
		holes[i] = data[i+1].offset - data[i].end()
	}
	slices.Sort(holes)
	holes = holes[:len(data)-n]
	limit := holes[len(holes)-1]
	ties := len(holes) - slices.Index(holes, limit) // how many holes of just that size go
	merged := data[:1]
	for _, x := range data[1:] {
		last := &merged[len(merged)-1]
		hole := x.offset - last.end()
		if hole == limit {
			ties--
		}
		if hole < limit || hole == limit && ties >= 0 {
			last.length = x.end() - last.offset
		} else {
			merged = append(merged, x)
		}
	}
	return merged
}

func dataSize(data []extent) (total int64) {
	for _, x := range data {
		total += x.length
	}
	return total
}

// formatMap ends the map with an empty extent, from which GNU tar takes the size.
func formatMap(data []extent, size int64) []byte {
	text := fmt.Appendf(nil, "%d\n", len(data)+1)
	for _, x := range data {
		text = fmt.Appendf(text, "%d\n%d\n", x.offset, x.length)
	}
	text = fmt.Appendf(text, "%d\n0\n", size)
	return append(text, zeros[:padding(int64(len(text)))]...)
}

var errBadMap = errors.New("the archive holds a sparse file whose map is damaged")

// parseMap returns extents that are in order, apart, and within size. Its memory
// follows the length of text, and not the count that text claims.
func parseMap(text []byte, size int64) (data []extent, err error) {
	next := func() int64 {
		line, rest, found := bytes.Cut(text, []byte("\n"))
		n, bad := strconv.ParseUint(string(line), 10, 63)
		if text = rest; bad != nil || !found {
			err = errBadMap
		}
		return int64(n)
	}
	var at int64
	for count := next(); count > 0 && err == nil; count-- {
		x := extent{next(), next()}
		if x.offset < at || x.offset > size || x.length > size-x.offset {
			return nil, errBadMap
		}
		data, at = append(data, x), x.end()
	}
	if err != nil || size < 0 {
		return nil, errBadMap
	}
	return data, nil
}

package tree

import (
	"slices"
	"testing"
)

func TestMapFitsByFillingTheSmallestHoles(t *testing.T) {
	var data []extent
	var at int64 = 1 << 62
	for i := range 5 * maxExtents {
		data = append(data, extent{at, 1})
		if at += 2; i%1000 == 0 {
			at += 1 << 30
		}
	}
	fitted := fitMap(slices.Values(data))
	if size := len(formatMap(fitted, at)); size > 1<<20 || dataSize(fitted) > 2*dataSize(data) {
		t.Errorf("the map has %d bytes, for %d of data", size, dataSize(fitted))
	}
	for _, x := range data {
		for fitted[0].end() < x.end() {
			fitted = fitted[1:]
		}
		if fitted[0].offset > x.offset {
			t.Fatalf("%v is left out", x)
		}
	}
}

func FuzzParseMap(f *testing.F) {
	f.Add(formatMap([]extent{{0, 5}, {4096, 1}}, 9000), int64(9000))
	f.Add([]byte("9223372036854775807\n1\n9223372036854775807\n"), int64(5))
	f.Fuzz(func(t *testing.T, text []byte, size int64) {
		data, _ := parseMap(text, size)
		var at int64
		for _, x := range data {
			if x.offset < at || x.end() < x.offset || x.end() > size {
				t.Fatalf("%v in a file of %d", data, size)
			}
			at = x.end()
		}
	})
}

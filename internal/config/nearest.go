package config

import (
	"math"
	"strings"
	"unicode"
)

// fold drops what does not tell keys apart: letter case and word separators.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || r == ' ' {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}

// nearest returns the known name that is most like name, and the number of
// edits between them. Where none is close, one that holds name or is held by
// it comes first, as image does for docker_image.
func nearest(name string, known []string) (best string, distance int) {
	name = fold(name[:min(len(name), 64)])
	bestScore := math.MaxInt
	for _, candidate := range known {
		folded := fold(candidate)
		d := edits(name, folded)
		score := 100 * d
		if len(name) > 2 && (strings.Contains(name, folded) || strings.Contains(folded, name)) {
			score = min(score, 100+d)
		}
		if score < bestScore {
			best, distance, bestScore = candidate, d, score
		}
	}
	return best, distance
}

// edits counts the insertions, deletions, replacements and swaps of neighbours
// that turn a into b.
func edits(a, b string) int {
	older, old, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, old, row = old, row, older
		row[0] = i + 1
		for j := range len(b) {
			replace := old[j]
			if a[i] != b[j] {
				replace++
			}
			row[j+1] = min(replace, row[j]+1, old[j+1]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}

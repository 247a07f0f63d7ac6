//go:build !unix

package sandbox

import (
	"math"
	"os"
)

func diskSpace(*os.File) (free, total uint64) { return math.MaxInt64, math.MaxInt64 }

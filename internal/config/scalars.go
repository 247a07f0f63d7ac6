package config

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/engine/dial"
)

// ParseSize reads a size such as "512m" or "1.5 GiB". Units are powers of 1024,
// as in Docker. Zero, "none" and "unlimited" give [hutch.Unlimited]. A number
// with no unit is refused unless it is so large that it can only be bytes.
func ParseSize(text string) (int64, error) { return parseSize(text, "") }

// parseSize takes a number with no unit to be in bareUnit, if there is one.
func parseSize(text, bareUnit string) (int64, error) {
	if isUnlimited(text) {
		return hutch.Unlimited, nil
	}
	n, unit, ok := cutNumber(clean(text))
	if ok && unit == "" {
		if bareUnit == "" && n > 0 && n < 16<<20 {
			return 0, fmt.Errorf("%s has no unit; write %[1]sm for megabytes or %[1]sg for gigabytes", clean(text))
		}
		unit = bareUnit
	}
	if unit != "" && unit != "b" {
		power := strings.IndexByte("kmgt", unit[0])
		suffix := unit[1:]
		ok = ok && power >= 0 && (suffix == "" || suffix == "b" || suffix == "i" || suffix == "ib")
		n *= math.Pow(1024, float64(power+1))
	}
	if !ok || n > 1<<60 {
		return 0, fmt.Errorf("%.40q is not a size; write one such as 512m or 5g, or unlimited", text)
	}
	return limit(int64(math.Ceil(n))), nil
}

// ParseCPUs reads a number of CPUs. Zero, "none" and "unlimited" give
// [hutch.Unlimited].
func ParseCPUs(text string) (float64, error) {
	if isUnlimited(text) {
		return hutch.Unlimited, nil
	}
	n, rest, ok := cutNumber(clean(text))
	if !ok || rest != "" {
		return 0, fmt.Errorf("%.40q is not a number of CPUs; write one such as 2 or 0.5, or unlimited", text)
	}
	return limit(n), nil
}

// ParseCount reads a whole number. Zero, "none" and "unlimited" give
// [hutch.Unlimited].
func ParseCount(text string) (int64, error) {
	n, err := ParseCPUs(text)
	if err != nil || n != math.Trunc(n) || n > 1<<53 {
		return 0, fmt.Errorf("%.40q is not a whole number; write one such as 2048, or unlimited", text)
	}
	return int64(n), nil
}

// ParseDuration reads a duration such as "90s", "1h30m" or "2 days". A number
// with no unit is seconds. Zero, "none" and "never" give [hutch.Unlimited].
func ParseDuration(text string) (time.Duration, error) {
	if isUnlimited(text) {
		return hutch.Unlimited, nil
	}
	var total float64
	for rest, first := clean(text), true; first || rest != ""; first = false {
		n, after, ok := cutNumber(rest)
		rest = strings.TrimLeftFunc(after, unicode.IsLetter)
		unit := timeUnit(after[:len(after)-len(rest)])
		if first && after == "" {
			unit = time.Second
		}
		total += n * float64(unit)
		if !ok || unit == 0 || total >= math.MaxInt64 {
			return 0, fmt.Errorf("%.40q is not a duration; write one such as 90s, 5m or 2h, or never", text)
		}
		rest = strings.TrimSpace(rest)
	}
	return limit(time.Duration(max(math.Round(total), math.Ceil(min(total, 1))))), nil
}

func timeUnit(word string) time.Duration {
	switch word {
	case "ns":
		return time.Nanosecond
	case "us", "µs":
		return time.Microsecond
	case "ms":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return 24 * time.Hour
	}
	return 0
}

// ParseBool reads true, yes, on and 1, and their opposites, in any letter case.
func ParseBool(text string) (bool, error) {
	switch clean(text) {
	case "true", "yes", "y", "on", "1":
		return true, nil
	case "false", "no", "n", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%.40q is neither true nor false; write one of those", text)
}

// ParseNetwork reads open, none or proxy. True means open and false none.
func ParseNetwork(text string) (hutch.Network, error) {
	switch n := hutch.Network(clean(text)); n {
	case hutch.NetworkOpen, hutch.NetworkNone, hutch.NetworkProxy:
		return n, nil
	}
	switch on, err := ParseBool(text); {
	case err != nil:
		return "", fmt.Errorf("%.40q is not a network mode; write open, none or proxy", text)
	case on:
		return hutch.NetworkOpen, nil
	}
	return hutch.NetworkNone, nil
}

// ParseLayout reads hutch or image.
func ParseLayout(text string) (hutch.Layout, error) {
	return oneOf(text, "a layout", hutch.LayoutHutch, hutch.LayoutImage)
}

// ParsePrivileges reads minimal or docker.
func ParsePrivileges(text string) (hutch.Privileges, error) {
	return oneOf(text, "a set of privileges", hutch.PrivilegesMinimal, hutch.PrivilegesDocker)
}

func oneOf[T ~string](text, what string, a, b T) (T, error) {
	if word := T(clean(text)); word == a || word == b {
		return word, nil
	}
	return "", fmt.Errorf("%.40q is not %s; write %s or %s", text, what, a, b)
}

func parseEngine(text string) (string, error) {
	if clean(text) == "auto" {
		return "", nil
	}
	return dial.ParseName(text)
}

func clean(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

func isUnlimited(text string) bool {
	switch clean(text) {
	case "-1", "none", "unlimited", "never", "off", "no", "false":
		return true
	}
	return false
}

// limit turns a stated zero into no limit, since zero itself means unstated.
func limit[T int64 | float64 | time.Duration](n T) T {
	if n == 0 {
		return hutch.Unlimited
	}
	return n
}

// cutNumber splits a decimal number, with no sign or exponent, from the front.
func cutNumber(text string) (n float64, rest string, ok bool) {
	rest = strings.TrimLeft(text, "0123456789._")
	n, err := strconv.ParseFloat(text[:len(text)-len(rest)], 64)
	return n, strings.TrimSpace(rest), err == nil
}

package envd

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// Protobuf's JSON has more than one way to write each of these.

// A number is a uint32, quoted or not.
type number uint32

func (n *number) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		return nil
	}
	value, err := strconv.ParseUint(strings.Trim(string(text), `"`), 10, 32)
	if err != nil {
		return fmt.Errorf("%.40s is not a whole number from 0 to 4294967295", text)
	}
	*n = number(value)
	return nil
}

// A blob is base64 in either alphabet, padded or not.
type blob []byte

func (b *blob) UnmarshalText(text []byte) (err error) {
	encoding, digits := base64.RawStdEncoding, strings.TrimRight(string(text), "=")
	if strings.ContainsAny(digits, "-_") {
		encoding = base64.RawURLEncoding
	}
	*b, err = encoding.DecodeString(digits)
	return err
}

// A signal is Linux's number for it, given by name or by number.
type signal int

func (s *signal) UnmarshalJSON(text []byte) error {
	switch string(text) {
	case `"SIGNAL_SIGKILL"`:
		*s = 9
	case `"SIGNAL_SIGTERM"`:
		*s = 15
	default:
		json.Unmarshal(text, (*int)(s)) // an unknown name stays 0
	}
	return nil
}

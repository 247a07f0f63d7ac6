package envd

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"io"
	"strings"
)

// A message in a Connect stream is a byte of flags, a length of four bytes, and JSON.
const (
	headerSize     = 5
	flagCompressed = 1
	flagEnd        = 2
)

// readFrame returns the next message of a request, or io.EOF between messages.
func readFrame(r io.Reader, encoding string, limit int64) ([]byte, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err == io.EOF {
		return nil, err
	} else if err != nil {
		return nil, cutShort(err)
	}
	flags, size := header[0], int64(binary.BigEndian.Uint32(header[1:]))
	if flags&^flagCompressed != 0 {
		return nil, failf(invalidArgument, "a message has the flags %#x; send each with the five-byte header of the Connect protocol", flags)
	} else if size > limit {
		return nil, tooLarge(limit)
	}
	// Memory is taken as the bytes come, since the header's length may be false.
	message, err := readAll(io.LimitReader(r, size), "", limit)
	switch {
	case err != nil:
		return nil, err
	case int64(len(message)) < size:
		return nil, cutShort(io.ErrUnexpectedEOF)
	case flags == 0:
		return message, nil
	case encoding == "":
		return nil, failf(invalidArgument, "a message is compressed; say how in Connect-Content-Encoding")
	}
	return readAll(bytes.NewReader(message), encoding, limit)
}

// frame puts the header in the room that buf has left for it.
func frame(buf []byte, flags byte) []byte {
	buf[0] = flags
	binary.BigEndian.PutUint32(buf[1:], uint32(len(buf)-headerSize))
	return buf
}

func readAll(r io.Reader, encoding string, limit int64) ([]byte, error) {
	r, err := decompress(r, encoding)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err != nil {
		return nil, cutShort(err)
	} else if int64(len(data)) > limit {
		return nil, tooLarge(limit)
	}
	return data, nil
}

func decompress(r io.Reader, encoding string) (io.Reader, error) {
	switch strings.ToLower(encoding) {
	case "", "identity":
		return r, nil
	case "gzip":
		unzipped, err := gzip.NewReader(r)
		if err != nil {
			return nil, failf(invalidArgument, "the request says it is gzip, but is not: %v", err)
		}
		return unzipped, nil
	}
	return nil, failf(wrongType, "the encoding %q is not supported; use gzip, or none", encoding)
}

func cutShort(err error) error {
	return failf(invalidArgument, "the request is cut short or damaged: %v", err)
}

func tooLarge(limit int64) error {
	return failf(outOfRange, "the request is over the server's limit of %d bytes; send the data in pieces", limit)
}

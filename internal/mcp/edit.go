package mcp

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

const (
	// maxEdit bounds a file before and after an edit.
	maxEdit = 16 << 20
	// maxMatches bounds the replacements of one edit.
	maxMatches = 100_000
)

// utf16 is the encoding that a byte order mark at the start of p names, or nil.
// An edit needs it to write the file back in the same byte order.
func utf16(p []byte) encoding.Encoding {
	switch {
	case bytes.HasPrefix(p, []byte("\xff\xfe")):
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case bytes.HasPrefix(p, []byte("\xfe\xff")):
		return unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	}
	return nil
}

// edit applies args to a file's content, and returns the line of each match.
// Every byte outside the matches is kept.
func edit(content []byte, args editArgs) (edited []byte, lines []int, err error) {
	switch {
	case len(content) > maxEdit:
		return nil, nil, fmt.Errorf("it is over %s; change it with a command such as sed", byteCount(maxEdit))
	case args.OldString == "":
		return nil, nil, errors.New("old_string is empty; give the text to replace, or use write_file")
	case args.OldString == args.NewString:
		return nil, nil, errors.New("old_string and new_string are the same")
	}
	text, wide := content, utf16(content)
	if wide != nil {
		text, _ = wide.NewDecoder().Bytes(content)
		if again, _ := wide.NewEncoder().Bytes(text); !bytes.Equal(again, content) {
			return nil, nil, errors.New("it starts as UTF-16 does, but is not valid UTF-16; change it with a command")
		}
	}
	if err := checkEncoding(text, args.NewString); err != nil {
		return nil, nil, err
	}
	edited, lines, err = replace(string(text), args)
	if err != nil || wide == nil {
		return edited, lines, err
	}
	edited, err = wide.NewEncoder().Bytes(edited)
	return edited, lines, err
}

// checkEncoding refuses an edit that would leave two encodings in one file.
// ASCII is the same in UTF-8 as in Latin-1 and its like, so it may go into those.
func checkEncoding(text []byte, added string) error {
	if bytes.IndexByte(text[:min(len(text), sniffSize)], 0) >= 0 {
		return errors.New("it is binary, or in an encoding with zero bytes such as UTF-32; change it with a command, or convert it with iconv")
	}
	if i := strings.IndexFunc(added, func(r rune) bool { return r >= utf8.RuneSelf }); i >= 0 && !utf8.Valid(text) {
		r, _ := utf8.DecodeRuneInString(added[i:])
		return fmt.Errorf("it is not UTF-8, so writing %q as UTF-8 would leave two encodings in it; "+
			"keep new_string to ASCII, or convert the file with iconv first", r)
	}
	return nil
}

// replace lets a newline in old_string match CRLF, since read_file shows no CR,
// and gives new lines the ending of the line where the match starts. An
// old_string that holds a CR is about line endings, and is taken byte for byte.
func replace(text string, args editArgs) (edited []byte, lines []int, err error) {
	view, old, exact := text, args.OldString, strings.Contains(args.OldString, "\r")
	withCRLF := args.NewString
	if !exact {
		view = strings.ReplaceAll(text, "\r\n", "\n")
		withCRLF = strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n").Replace(args.NewString)
	}
	starts, lines, err := findMatches(view, old, args.ReplaceAll)
	if err != nil {
		return nil, nil, err
	}

	at, inView := 0, 0 // one place, in text and in view
	seek := func(to int) int {
		for ; inView < to; at, inView = at+1, inView+1 {
			if !exact && strings.HasPrefix(text[at:], "\r\n") {
				at++
			}
		}
		return at
	}
	lineEnd, lastEnd := -1, strings.LastIndexByte(text, '\n')
	for _, start := range starts {
		from := at
		edited = append(edited, text[from:seek(start)]...)
		if at > lastEnd {
			lineEnd = lastEnd
		} else if at > lineEnd {
			lineEnd = at + strings.IndexByte(text[at:], '\n')
		}
		if lineEnd > 0 && text[lineEnd-1] == '\r' {
			edited = append(edited, withCRLF...)
		} else {
			edited = append(edited, args.NewString...)
		}
		seek(start + len(old))
		if len(edited) > maxEdit {
			break
		}
	}
	edited = append(edited, text[at:]...)
	if len(edited) > maxEdit {
		return nil, nil, fmt.Errorf("it would grow past %s; change it with a command such as sed", byteCount(maxEdit))
	}
	return edited, lines, nil
}

// findMatches returns where old is in text, and on which lines.
func findMatches(text, old string, all bool) (starts, lines []int, err error) {
	line, counted := 1, 0
	for from := 0; ; {
		i := strings.Index(text[from:], old)
		if i < 0 {
			break
		} else if len(starts) == maxMatches {
			return nil, nil, fmt.Errorf("old_string matches over %d times; give more of the text, or use a command such as sed", maxMatches)
		}
		start := from + i
		line, counted = line+strings.Count(text[counted:start], "\n"), start
		starts, lines, from = append(starts, start), append(lines, line), start+len(old)
	}
	const remedy = "add neighbouring text to make it unique, or set replace_all"
	switch {
	case len(starts) == 0:
		return nil, nil, fmt.Errorf("old_string was not found; %s", whyNoMatch(text, old))
	case all:
	case len(starts) > 1:
		return nil, nil, fmt.Errorf("old_string matches %d times, at %s; %s", len(starts), listLines(lines), remedy)
	case strings.Contains(text[starts[0]+1:], old):
		return nil, nil, fmt.Errorf("old_string has overlapping matches at %s; %s", listLines(lines), remedy)
	}
	return starts, lines, nil
}

func whyNoMatch(text, old string) string {
	squeeze := func(s string) string {
		return strings.NewReplacer(" ", "", "\t", "", "\r", "", "\n", "").Replace(s)
	}
	if bare := squeeze(old); bare != "" && strings.Contains(squeeze(text), bare) {
		return "the file has that text with other spaces, tabs or line breaks, so read it again and copy them exactly"
	}
	if strings.Contains(old, "\uFFFD") && !utf8.ValidString(text) {
		return "\uFFFD stands for bytes that are not UTF-8 and cannot be matched, so choose text beside it"
	}
	return "read the file again and copy the text exactly, without the line numbers"
}

func listLines(lines []int) string {
	const maxListed = 10
	lines = slices.Compact(slices.Clone(lines))
	var numbers []string
	for _, n := range lines[:min(len(lines), maxListed)] {
		numbers = append(numbers, strconv.Itoa(n))
	}
	if len(lines) == 1 {
		return "line " + numbers[0]
	} else if len(lines) > maxListed {
		numbers = append(numbers, "...")
	}
	return "lines " + strings.Join(numbers, ", ")
}

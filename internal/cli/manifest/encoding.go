package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

const byteOrderMark = "\uFEFF"

// toUTF8 returns the text with no byte order marks, and with \n for every kind of line end.
func toUTF8(data []byte) ([]byte, error) {
	if wide, unit := wideEncoding(data); wide != nil {
		if len(data)%unit != 0 {
			return nil, fmt.Errorf("the text is UTF-%d but ends in the middle of a character", unit*8)
		}
		var err error
		if data, err = wide.NewDecoder().Bytes(data); err != nil {
			return nil, err
		}
	}
	// Files that were joined have a mark each.
	data = bytes.TrimPrefix(data, []byte(byteOrderMark))
	for _, from := range []string{"\r\n", "\r", "\n" + byteOrderMark} {
		if bytes.Contains(data, []byte(from)) {
			data = bytes.ReplaceAll(data, []byte(from), []byte("\n"))
		}
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("the input has NUL bytes, so it is not text or it mixes encodings; save it as UTF-8")
	}
	number := 0
	for line := range bytes.Lines(data) {
		if number++; !utf8.Valid(line) {
			return nil, fmt.Errorf("line %d is not valid UTF-8; save the file as UTF-8", number)
		}
	}
	return data, nil
}

// wideEncoding detects UTF-16 and UTF-32 as YAML does: by a byte order mark, or by the zeros of a first ASCII character.
// It also returns the size of a code unit.
func wideEncoding(data []byte) (encoding.Encoding, int) {
	at := func(offset int, prefix string) bool {
		return len(data) >= offset && bytes.HasPrefix(data[offset:], []byte(prefix))
	}
	switch {
	case at(0, "\x00\x00"):
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM), 4
	case at(2, "\x00\x00") && (at(0, "\xff\xfe") || at(1, "\x00")):
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM), 4
	case at(0, "\xfe\xff") || at(0, "\x00"):
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM), 2
	case at(0, "\xff\xfe") || at(1, "\x00"):
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), 2
	}
	return nil, 1
}

package mcp

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/gif"
	"image/jpeg"
	"image/png"
	"io"
	"strings"
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

func (c client) put(name string, content []byte) {
	c.Helper()
	c.ok("run", args{"command": "base64 -d >" + name, "stdin": base64.StdEncoding.EncodeToString(content)}, `exit code 0`)
}

func testRead(c client) {
	c.sh(`mkdir -p read/sub read/none; cd read; seq 9000 >long; seq 2000000 >huge; : >empty; mkfifo pipe; ln -s long link; : >$'new\nline'
		printf '\xef\xbb\xbfone\r\ntwo' >dos; printf '\xff\xfeh\0\xe9\0\r\0\n\0' >wide; printf 'caf\xe9\n' >latin
		{ echo short; head -c 100000 /dev/zero | tr '\0' x; echo; echo last; } >minified; cd ..`)
	read := func(name string) args { return args{"path": "read/" + name} }
	c.ok("read_file", args{"path": "read/long", "offset": 10, "limit": 2}, `^10\t10\n11\t11\n\[lines 10-11 of 9000; offset=12 continues\]$`)
	var got, want strings.Builder
	for n := range 9000 {
		fmt.Fprintf(&want, "%d\t%[1]d\n", n+1)
	}
	for offset, more := 1, true; more; {
		var body, remark string
		if body, remark, more = strings.Cut(c.ok("read_file", args{"path": "read/link", "offset": offset}, ``), "["); len(body) > maxText {
			c.Fatalf("a page has %d bytes", len(body))
		}
		got.WriteString(body)
		fmt.Sscanf(remark[strings.IndexByte(remark, '=')+1:], "%d", &offset)
	}
	if got.String()+"\n" != want.String() {
		c.Errorf("the pages add up to %d bytes, want %d", got.Len()+1, want.Len())
	}
	c.ok("read_file", args{"path": "read/huge", "limit": 1}, `^1\t1\n\[lines 1-1 of at least \d+; offset=2`)
	c.ok("read_file", read("dos"), `^1\tone\n2\ttwo\n\[the file has CRLF`)
	c.ok("read_file", read("wide"), `^1\thé\n\[the file is UTF-16\]$`)
	c.ok("read_file", read("latin"), "^1\tcaf\uFFFD\n.*not UTF-8")
	c.ok("read_file", read("empty"), `^\[the file is empty\]$`)
	c.ok("read_file", read("minified"), `^1\tshort\n\[lines 1-1 of 3; offset=2`)
	c.ok("read_file", args{"path": "read/minified", "offset": 2}, `^2\tx+\n\[line 2 is too long.*cut -b 23998-.*offset=3`)
	c.ok("read_file", read(""), `^1\tdos\t\(11 bytes\)\n.*link\t\(link\).*"new\\nline".*sub/\n.*is a directory`)
	c.ok("read_file", read("none"), `the directory is empty`)
	c.ok("read_file", args{"path": "/proc/self/status", "limit": 1}, `^1\tName:`)
	c.ok("read_file", args{"path": "/bin/true"}, `^/bin/true is a binary file \([^\n]*$`)

	c.fails("read_file", args{"path": "read/long", "offset": 9001}, `past the end of the file, which has 9000 lines`)
	c.fails("read_file", args{"path": "read/long", "offset": -1}, `negative`)
	c.fails("read_file", read("absent"), `/tmp/here/read/absent: .*(no such file|not exist)`)
	c.fails("read_file", read("pipe"), `read/pipe`)
	c.fails("read_file", args{"path": ""}, `cannot be empty`)
}

func testImages(c client) {
	for kind, encode := range map[string]func(io.Writer, image.Image) error{
		"png":  png.Encode,
		"jpeg": func(w io.Writer, m image.Image) error { return jpeg.Encode(w, m, nil) },
		"gif":  func(w io.Writer, m image.Image) error { return gif.Encode(w, m, nil) },
		"webp": func(w io.Writer, _ image.Image) error { // lossless, with one symbol in each code
			_, err := io.WriteString(w, "RIFF\x14\x00\x00\x00WEBPVP8L\x08\x00\x00\x00\x2f\x02\x40\x00\x00\x88\x88\x08")
			return err
		},
	} {
		var file bytes.Buffer
		encode(&file, image.NewGray(image.Rect(0, 0, 3, 2)))
		c.put(kind+".txt", file.Bytes())
		text, res := c.call("read_file", args{"path": kind + ".txt"})
		got, _ := res.Content[len(res.Content)-1].(*sdk.ImageContent)
		if got == nil || got.MIMEType != "image/"+kind || !bytes.Equal(got.Data, file.Bytes()) || !strings.Contains(text, "3x2") {
			c.Errorf("%s: got %q and %v", kind, text, got)
		}
	}
	var wide bytes.Buffer
	png.Encode(&wide, image.NewGray(image.Rect(0, 0, maxImageSide+1, 1)))
	c.put("wide.png", wide.Bytes())
	c.sh("echo GIF89a is a format >text.gif; head -c 20 png.txt >cut.png; head -c -14 png.txt >half.png; head -c -4 jpeg.txt >half.jpg; cat png.txt /dev/zero | head -c 4M >big.png")
	c.ok("read_file", args{"path": "text.gif"}, `^1\tGIF89a is a format$`)
	c.fails("read_file", args{"path": "wide.png"}, `8001x1 pixels.*smaller copy`)
	c.fails("read_file", args{"path": "big.png"}, `over 3.5 MiB.*smaller copy`)
	c.fails("read_file", args{"path": "cut.png"}, `cannot be decoded`)
	c.fails("read_file", args{"path": "half.png"}, `cut short`)
	c.fails("read_file", args{"path": "half.jpg"}, `cut short`)
}

func testWrite(c client) {
	const name, content = "new dir/$(é) 100%\n.txt", "a\r\n\x00$X"
	c.ok("write_file", args{"path": name, "content": content}, `^Wrote 6 bytes`)
	if got := c.sh("cat 'new dir'/* | base64"); got != base64.StdEncoding.EncodeToString([]byte(content)) {
		c.Errorf("the file has %s", got)
	}
	c.ok("write_file", args{"path": "~/empty", "content": ""}, `^Wrote 0 bytes`)
	c.sh("test -f /root/empty")
	c.fails("write_file", args{"path": name}, `content`)
	c.fails("write_file", args{"path": "new dir", "content": ""}, `is a directory`)
}

func testEdit(c client) {
	const edits = 20
	c.sh(fmt.Sprintf(`{ printf '\xef\xbb\xbfcaf\xe9\r\n'; seq -f $'<%%g>\r' %d; } >edited; chmod 751 edited; ln -s edited alias`, edits))
	var editing sync.WaitGroup
	for n := range edits {
		editing.Go(func() {
			a := args{"path": []string{"edited", "/tmp/here/alias"}[n%2], "old_string": fmt.Sprintf("<%d>\n", n+1), "new_string": fmt.Sprintf("%d\n", n+1)}
			if res, err := c.session.CallTool(c.Context(), &sdk.CallToolParams{Name: "edit_file", Arguments: a}); err != nil || res.IsError {
				c.Errorf("%v: %v, %v", a, res, err)
			}
		})
	}
	editing.Wait()
	c.fails("edit_file", args{"path": "edited", "old_string": "2", "new_string": ""}, `was not changed: .*3 times, at lines 3, 13, 21`)
	c.sh(fmt.Sprintf(`{ printf '\xef\xbb\xbfcaf\xe9\r\n'; seq -f $'%%g\r' %d; } | cmp - edited && test -L alias && test $(stat -c %%a edited) = 751`, edits))
	c.ok("edit_file", args{"path": "edited", "old_string": "2", "new_string": "", "replace_all": true}, `^Replaced 3 matches in .* at lines 3, 13, 21.$`)
	c.fails("edit_file", args{"path": "absent", "old_string": "a", "new_string": "b"}, `absent`)
}

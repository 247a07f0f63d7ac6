package mcp

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/gif"
	"image/jpeg"
	"image/png"
	"io"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/image/webp"
)

// A model's API refuses a whole conversation over one image that is damaged or
// past its limits: commonly 5 MB in base64, and 8000 pixels a side.
const (
	maxImage     = 3584 << 10
	maxImageSide = 8000
)

// imageMeasure is nil for a kind of file that models do not take as an image.
func imageMeasure(kind string) func(io.Reader) (image.Config, error) {
	switch kind {
	case "image/png":
		return png.DecodeConfig
	case "image/jpeg":
		return jpeg.DecodeConfig
	case "image/gif":
		return gif.DecodeConfig
	case "image/webp":
		return webp.DecodeConfig
	}
	return nil
}

func (c *call) readImage(name, kind string, r io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(r, maxImage+1))
	if err != nil {
		return err
	} else if len(data) > maxImage {
		return fmt.Errorf("%s is an image of over %s; make a smaller copy with a command, and read that", name, byteCount(maxImage))
	}
	size, err := imageMeasure(kind)(bytes.NewReader(data))
	// Decoding the whole image could take gigabytes, so only its end marker is looked for.
	if err == nil && (kind == "image/png" && !bytes.Contains(data, []byte("IEND")) || kind == "image/jpeg" && !bytes.Contains(data, []byte("\xff\xd9"))) {
		err = errors.New("it is cut short, or still being written")
	}
	if err != nil {
		return fmt.Errorf("%s is an image that cannot be decoded (%v); convert it with a command, and read the copy", name, err)
	} else if max(size.Width, size.Height) > maxImageSide {
		return fmt.Errorf("%s is %dx%d pixels, and the limit is %d a side; make a smaller copy with a command, and read that", name, size.Width, size.Height, maxImageSide)
	}
	c.body = fmt.Sprintf("%s (%s, %s, %dx%d)", name, kind, byteCount(int64(len(data))), size.Width, size.Height)
	c.image = &sdk.ImageContent{MIMEType: kind, Data: data}
	return nil
}

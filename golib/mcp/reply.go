package mcp

import (
	"bytes"
	"fmt"
	"image"
	_ "image/gif" // these are the formats that models take
	_ "image/jpeg"
	_ "image/png"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// A model's provider refuses a whole conversation over one image that is too large or damaged.
const (
	maxImages     = 8
	maxImageBytes = 3 << 20 // of a reply's images together
	maxImageSide  = 8000
)

// reply is what a tool gives.
type reply struct {
	sdk.CallToolResult
	images, imageBytes int
}

func say(format string, args ...any) *reply { return new(reply).text(fmt.Sprintf(format, args...)) }

func (r *reply) text(text string) *reply {
	if text != "" {
		r.Content = append(r.Content, &sdk.TextContent{Text: text})
	}
	return r
}

// note is in a block of its own, and in brackets, so that it cannot be taken for output.
func (r *reply) note(format string, args ...any) *reply {
	return r.text("[" + fmt.Sprintf(format, args...) + "]")
}

// fail is a note that makes the reply an error.
func (r *reply) fail(format string, args ...any) {
	r.note(format, args...).IsError = true
}

func (r *reply) image(data []byte) error {
	if r.images++; r.images > maxImages {
		return fmt.Errorf("one call can show %d images: show the rest in another", maxImages)
	}
	size, format, err := image.DecodeConfig(bytes.NewReader(data))
	switch {
	case err != nil:
	case max(size.Width, size.Height) > maxImageSide:
		return fmt.Errorf("it has %d by %d pixels, and a side can have %d: scale it down", size.Width, size.Height, maxImageSide)
	case r.imageBytes+len(data) > maxImageBytes:
		return fmt.Errorf("it has %d bytes, and one call's images can have %d MiB together: scale it down, or use JPEG", len(data), maxImageBytes>>20)
	default:
		_, _, err = image.Decode(bytes.NewReader(data))
	}
	if err != nil {
		return fmt.Errorf("it is not a whole PNG, JPEG or GIF (%w): convert it to one", err)
	}
	r.imageBytes += len(data)
	r.Content = append(r.Content, &sdk.ImageContent{MIMEType: "image/" + format, Data: data})
	return nil
}

// some lists the first paths, and counts the rest.
func some(paths []string) string {
	const most = 50
	listed := readable([]byte(strings.Join(paths[:min(len(paths), most)], ", ")))
	if len(paths) > most {
		listed += fmt.Sprintf(" and %d more", len(paths)-most)
	}
	return listed
}

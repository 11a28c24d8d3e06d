package patch

import (
	"bytes"
	"compress/zlib"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
)

const (
	// letters say how many bytes a line has, from one on.
	letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	// digits are those of git's base 85, which is not that of encoding/ascii85.
	digits = "0123456789" + letters + "!#$%&()*+-;<=>?@^_`{|}~"
)

// writeLiteral writes one side of a binary patch.
func writeLiteral(ctx context.Context, out *bytes.Buffer, data []byte) error {
	var packed bytes.Buffer
	packer := zlib.NewWriter(&packed)
	for piece := range slices.Chunk(data, 1<<20) {
		if err := ctx.Err(); err != nil {
			return err
		}
		_, _ = packer.Write(piece) // a buffer takes everything
	}
	packer.Close()
	fmt.Fprintf(out, "literal %d\n", len(data))
	for line := range slices.Chunk(packed.Bytes(), len(letters)) {
		out.WriteByte(letters[len(line)-1])
		for group := range slices.Chunk(line, 4) {
			var padded [4]byte
			var encoded [5]byte
			copy(padded[:], group)
			for i, value := 4, binary.BigEndian.Uint32(padded[:]); i >= 0; i, value = i-1, value/85 {
				encoded[i] = digits[value%85]
			}
			out.Write(encoded[:])
		}
		out.WriteByte('\n')
	}
	out.WriteByte('\n')
	return nil
}

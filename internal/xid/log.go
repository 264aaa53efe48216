package xid

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	maxRecord = 16 << 10 // the kernel's are at most 8 KiB
	// maxRead ends a read in a flood. It is also how much of a file's end is read.
	maxRead = 64 << 20
)

// Log reads /dev/kmsg or a file of its records. It keeps the device open, so
// that each read costs only what is new.
type Log struct {
	devicePath string
	device     int
}

// Close lets go of the device.
func (g *Log) Close() {
	if g.devicePath != "" {
		_ = unix.Close(g.device)
		g.devicePath = ""
	}
}

// Read adds the new records to the ledger.
func (g *Log) Read(ctx context.Context, path string, ledger *Ledger, table Table) error {
	if g.devicePath != path {
		g.Close()
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		var file unix.Stat_t
		err = unix.Fstat(fd, &file)
		const memMajor, kmsgMinor = 1, 11
		switch kind := file.Mode & unix.S_IFMT; {
		case err == nil && kind == unix.S_IFCHR && uint64(file.Rdev) == unix.Mkdev(memMajor, kmsgMinor): //nolint:unconvert // Rdev's width varies
			g.devicePath, g.device = path, fd
		case err == nil && kind == unix.S_IFREG:
			defer unix.Close(fd)
			_, _ = unix.Seek(fd, max(file.Size-maxRead, 0), io.SeekStart)
			return readLines(ctx, fd, func(line string) { ledger.add(line, table) })
		default: // a container may have /dev/null or its console here
			_ = unix.Close(fd)
			return errors.New("neither the kernel's log nor a regular file")
		}
	}
	return readLines(ctx, g.device, func(line string) { ledger.add(line, table) })
}

func readLines(ctx context.Context, fd int, use func(string)) error {
	buffer := make([]byte, 2*maxRecord)
	kept := 0 // the start of a file's line, from the read before
	for total := 0; total <= maxRead; {
		if ctx.Err() != nil {
			return fmt.Errorf("the round ended: %w", ctx.Err())
		}
		n, err := unix.Read(fd, buffer[kept:])
		switch {
		case err == unix.EPIPE || err == unix.EINTR: // records were overwritten; the next read goes on
			continue
		case err == unix.EAGAIN:
			return nil
		case err != nil:
			return err
		case n == 0:
			use(trimLine(string(buffer[:kept])))
			return nil
		}
		total += n
		end := bytes.LastIndexByte(buffer[:kept+n], '\n') + 1
		for line := range strings.Lines(string(buffer[:end])) {
			use(trimLine(line))
		}
		if kept = copy(buffer, buffer[end:kept+n]); kept > maxRecord {
			kept = copy(buffer, "overlong line ")
		}
	}
	return nil
}

func trimLine(line string) string {
	return strings.TrimRight(strings.TrimPrefix(line, "\ufeff"), "\r\n")
}

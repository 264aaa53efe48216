// Package xid finds the NVIDIA driver's error reports in the kernel log, and keeps count of them.
package xid

import (
	"strconv"
	"strings"
	"time"

	"gpuhealthd/internal/host"
	"gpuhealthd/internal/text"
)

// FallenOff is the Xid of a GPU that has left the bus; two other messages mean the same.
const FallenOff = 79

// recoveryChanged is the Xid that announces a new recovery action.
const recoveryChanged = 154

// record is one line of /dev/kmsg: "priority,sequence,microseconds,flags;message".
type record struct {
	sequence uint64
	time     time.Duration
	message  string
}

// parseRecord refuses what user space wrote: the kernel gives that a facility other than 0.
func parseRecord(line string) (r record, ok bool) {
	header, message, found := strings.Cut(line, ";")
	fields := strings.SplitN(header, ",", 4)
	if !found || len(fields) < 4 {
		return r, false
	}
	priority, err1 := strconv.ParseUint(fields[0], 10, 16)
	sequence, err2 := strconv.ParseUint(fields[1], 10, 64)
	microseconds, err3 := strconv.ParseUint(fields[2], 10, 52)
	if err1 != nil || err2 != nil || err3 != nil || priority>>3 != 0 {
		return r, false
	}
	message, _, _ = strings.Cut(message, "\n")
	return record{sequence, time.Duration(microseconds) * time.Microsecond, message}, true
}

// Kind is one sort of event on one device.
type Kind struct {
	Slot   string `json:"slot"` // PCI address without the function
	Code   int    `json:"code"`
	Switch bool   `json:"switch,omitempty"` // an NVSwitch's SXid
	Marked bool   `json:"marked,omitempty"` // its own text says that it is fatal
}

type event struct {
	Kind
	text       string
	unnumbered bool
}

const slot = `((?:[[:xdigit:]]{4,8}:)[[:xdigit:]]{2}:[[:xdigit:]]{2})(?:\.\d)?`

// All are anchored: other messages quote text that users control.
var (
	xidLine     = text.Pattern(`^NVRM: Xid \((?:PCI:)?` + slot + `(?: [^)]*)?\): (\d{1,5})(?:,|$)(.*)`)
	sxidLine    = text.Pattern(`^nvidia-nvswitch\d+: SXid \(PCI:` + slot + `\): (\d{1,5}), (Fatal|Non-fatal)\b(.*)`)
	fallenLine  = text.Pattern(`^NVRM: GPU (?:at )?` + slot + `:? (?:GPU )?has fallen off the bus`)
	fallenStart = text.Pattern(`^NVRM: The NVIDIA GPU ` + slot)
	processName = text.Pattern(`name=(?:.{0,15},|[^,]*,?)`) // its 15 bytes may hold commas
	markedFatal = text.Pattern(`(?:^|[ ,])Fatal\b`)
	newAction   = text.Pattern(`to 0x([[:xdigit:]]+)`)
)

// parser remembers the start of the three-line message, which may come as one record or three.
type parser struct {
	startedSlot string
	linesLeft   int
}

func (p *parser) parse(message string) (event, bool) {
	if !strings.HasPrefix(message, "NVRM: ") && !strings.HasPrefix(message, "nvidia-nvswitch") {
		return event{}, false
	}
	if m := xidLine().FindStringSubmatch(message); m != nil {
		e := newEvent(m[1], m[2], m[3])
		said := processName().ReplaceAllString(m[3], "")
		if e.Code >= 144 && e.Code <= 150 {
			e.Marked = markedFatal().MatchString(said)
		} else if action := newAction().FindStringSubmatch(said); e.Code == recoveryChanged && action != nil {
			e.Marked = strings.Trim(action[1], "0") != ""
		}
		return e, true
	}
	if m := sxidLine().FindStringSubmatch(message); m != nil {
		e := newEvent(m[1], m[2], m[3]+m[4])
		e.Switch, e.Marked = true, m[3] == "Fatal"
		return e, true
	}
	if m := fallenLine().FindStringSubmatch(message); m != nil {
		return fallenEvent(m[1]), true
	}
	if m := fallenStart().FindStringSubmatch(message); m != nil {
		p.startedSlot, p.linesLeft = m[1], 3
	}
	if p.linesLeft > 0 {
		p.linesLeft--
		if strings.Contains(message, "fallen off the bus") {
			p.linesLeft = 0
			return fallenEvent(p.startedSlot), true
		}
	}
	return event{}, false
}

func newEvent(address, code, said string) event {
	number, _ := strconv.Atoi(code)
	return event{Kind: Kind{Slot: host.PCISlot(host.PCIAddress(address + ".0")), Code: number}, text: text.Clean(said, 160)}
}

func fallenEvent(address string) event {
	e := newEvent(address, strconv.Itoa(FallenOff), "GPU has fallen off the bus")
	e.unnumbered = true
	return e
}

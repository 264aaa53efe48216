package xid

import (
	"slices"
	"time"
)

// Ledger holds this boot's events, so that they outlast the kernel's ring buffer.
type Ledger struct {
	Read     bool          `json:"read"` // the two below are those of a record
	Sequence uint64        `json:"sequence"`
	Time     time.Duration `json:"time"`
	Entries  []*Entry      `json:"entries"`

	parser parser
}

// Entry sums up the events of one kind.
type Entry struct {
	Kind
	Count   int           `json:"count"`
	Last    time.Duration `json:"last"` // uptime
	Text    string        `json:"text"` // of the last
	Cleared bool          `json:"cleared"`

	unnumbered, paired bool
}

// maxEntries bounds memory and metrics in a flood. Past it, only fatal kinds are added, up to as many again.
const maxEntries = 512

// sameFall is how close the driver's two messages about one fall from the bus are.
const sameFall = 2 * time.Second

// add takes a line of the log, unless it has taken it before.
func (l *Ledger) add(line string, table Table) {
	r, ok := parseRecord(line)
	if !ok || l.Read && r.sequence <= l.Sequence && r.time <= l.Time {
		return
	}
	l.Read, l.Sequence, l.Time = true, max(l.Sequence, r.sequence), max(l.Time, r.time)
	e, ok := l.parser.parse(r.message)
	if !ok {
		return
	}
	i := slices.IndexFunc(l.Entries, func(entry *Entry) bool { return entry.Kind == e.Kind })
	if i < 0 {
		if i = len(l.Entries); i >= 2*maxEntries || i >= maxEntries && table.Class(e.Kind) != Fatal {
			return
		}
		l.Entries = append(l.Entries, &Entry{Kind: e.Kind})
	}
	entry := l.Entries[i]
	if entry.Count > 0 && !entry.paired && entry.unnumbered != e.unnumbered && r.time-entry.Last < sameFall {
		entry.paired = true
		return
	}
	*entry = Entry{Kind: e.Kind, Count: entry.Count + 1, Last: r.time, Text: e.text, unnumbered: e.unnumbered}
}

// Class is what an Xid means for its GPU.
type Class int

const (
	Application Class = iota // a program's own fault: only counted
	Warning
	Fatal
)

// Table holds the operator's exceptions to the built-in classes.
type Table struct{ Fail, Warn, Ignore []int }

var (
	applicationXids = []int{13, 31, 43, 45, 68}
	fatalXids       = []int{46, 48, 62, 64, 74, 79, 95, 110, 119, 120, 136, 140, 143, 155, 156, 158}
)

// Class looks a kind of event up.
func (t Table) Class(k Kind) Class {
	switch {
	case slices.Contains(t.Fail, k.Code):
		return Fatal
	case slices.Contains(t.Warn, k.Code):
		return Warning
	case slices.Contains(t.Ignore, k.Code), !k.Switch && slices.Contains(applicationXids, k.Code):
		return Application
	case k.Code == recoveryChanged && !k.Switch && !k.Marked: // the all-clear
		return Application
	case k.Marked, !k.Switch && slices.Contains(fatalXids, k.Code):
		return Fatal
	}
	return Warning
}

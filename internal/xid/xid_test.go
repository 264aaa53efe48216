package xid

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"golang.org/x/sys/unix"
)

const on3b = "NVRM: Xid (PCI:0000:3b:00): "

var forms = []struct {
	name     string
	messages []string
	want     string
}{
	{"plain", []string{on3b + "48, pid=12, name=python, DBE"}, "0000:3b:00 48 x1"},
	{"unknown pid", []string{on3b + "79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus."}, "0000:3b:00 79 x1"},
	{"old driver", []string{"NVRM: Xid (0000:3B:00): 13, Graphics Exception"}, "0000:3b:00 13 x1"},
	{"MIG", []string{"NVRM: Xid (PCI:000f:01:00 GPU-I:05 GPU-CI:00): 94, pid=7, Contained"}, "000f:01:00 94 x1"},
	{"repeated", []string{on3b + "31, a", on3b + "43, b", on3b + "31, c"}, "0000:3b:00 31 x2, 0000:3b:00 43 x1"},
	{"Fatal", []string{on3b + "144, SAW_MVB Fatal XC0 i0 Link 03"}, "0000:3b:00 144 marked x1"},
	{"Nonfatal", []string{on3b + "150, MSE_WATCHDOG Nonfatal XC0"}, "0000:3b:00 150 x1"},
	{"Fatal outside 144 to 150", []string{on3b + "151, Fatal"}, "0000:3b:00 151 x1"},
	{"Fatal after a name", []string{on3b + "145, pid=1, name=a, RLW Fatal XC0"}, "0000:3b:00 145 marked x1"},
	{"Fatal in a name", []string{on3b + "145, pid=1, name=a, Fatal, RLW Nonfatal XC0"}, "0000:3b:00 145 x1"},
	{"a new action", []string{on3b + "154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)"}, "0000:3b:00 154 marked x1"},
	{"no action", []string{on3b + "154, GPU recovery action changed from 0x1 (Reset) to 0x0 (None)"}, "0000:3b:00 154 x1"},
	{"an action in a name", []string{on3b + "154, pid=1, name=a, to 0x0, GPU recovery action changed from 0x0 (None) to 0x1 (Reset)"}, "0000:3b:00 154 marked x1"},
	{"switch", []string{
		"nvidia-nvswitch3: SXid (PCI:0000:c1:00.0): 20034, Fatal, Link 30 LTSSM Fault Up",
		"nvidia-nvswitch3: SXid (PCI:0000:c1:00.0): 20034, Severity 1 Engine instance 30 Sub-engine instance 00",
		"nvidia-nvswitch3: SXid (PCI:0000:c1:00.0): 12028, Non-fatal, Link 32 egress non-posted PRIV error",
	}, "0000:c1:00 20034 switch marked x1, 0000:c1:00 12028 switch x1"},
	{"fallen", []string{"NVRM: GPU at 0000:3b:00.0 has fallen off the bus."}, "0000:3b:00 79 x1"},
	{"fallen, said twice", []string{on3b + "79, GPU has fallen off the bus.", "NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus."}, "0000:3b:00 79 x1"},
	{"fallen in three records", []string{"NVRM: The NVIDIA GPU 0000:3b:00.0", "NVRM: (PCI ID: 10de:2330) installed in this system has", "NVRM: fallen off the bus and is not responding"}, "0000:3b:00 79 x1"},
	{"fallen in one record", []string{`NVRM: The NVIDIA GPU 0000:3b:00.0\x0aNVRM: (PCI ID: 10de:2330) installed in this system has\x0aNVRM: fallen off the bus and`}, "0000:3b:00 79 x1"},
	{"unsupported, not fallen", []string{"NVRM: The NVIDIA GPU 0000:3b:00.0 (PCI ID: 10de:128b)", "NVRM: installed in this system is not supported"}, ""},
	{"quoted by another message", []string{"audit: comm=" + on3b + "79, x"}, ""},
}

func records(messages ...string) string {
	var log strings.Builder
	for i, message := range messages {
		fmt.Fprintf(&log, "4,%d,%d,-;%s\n", i, 1000*i, message)
	}
	return log.String()
}

func ledgerOf(log string) *Ledger {
	l := &Ledger{}
	for line := range strings.SplitSeq(log, "\n") {
		l.add(line, Table{})
	}
	return l
}

func summary(l *Ledger) string {
	var entries []string
	for _, e := range l.Entries {
		s := fmt.Sprint(e.Slot, " ", e.Code)
		if e.Switch {
			s += " switch"
		}
		if e.Marked {
			s += " marked"
		}
		entries = append(entries, fmt.Sprint(s, " x", e.Count))
	}
	return strings.Join(entries, ", ")
}

func TestLineForms(t *testing.T) {
	for _, c := range forms {
		if got := summary(ledgerOf(records(c.messages...))); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestOnlyTheKernelsRecordsCount(t *testing.T) {
	for header, want := range map[string]int{
		"0,1,2,-;": 1, "7,1,2,-,caller=T1;": 1,
		"8,1,2,-;": 0, "12,1,2,-;": 0, "-4,1,2,-;": 0, "4,1,2;": 0, "4,1,99999999999999999999,-;": 0, " 4,1,2,-;": 0, "": 0, "12,1,2,-;4,1,2,-;": 0,
	} {
		if got := len(ledgerOf(header + on3b + "79, x").Entries); got != want {
			t.Errorf("%q gives %d events, want %d", header, got, want)
		}
	}
}

func TestClasses(t *testing.T) {
	fatal := []int{46, 48, 62, 64, 74, 79, 95, 110, 119, 120, 136, 140, 143, 155, 156, 158}
	for code := range 200 {
		want := Warning
		if slices.Contains(fatal, code) {
			want = Fatal
		} else if slices.Contains([]int{13, 31, 43, 45, 68, 154}, code) {
			want = Application
		}
		if got := (Table{}).Class(Kind{Code: code}); got != want {
			t.Errorf("Xid %d is of class %d, want %d", code, got, want)
		}
	}
	table := Table{Fail: []int{13}, Warn: []int{79}, Ignore: []int{149}}
	for kind, want := range map[Kind]Class{
		{Code: 13}: Fatal, {Code: 79}: Warning, {Code: 149, Marked: true}: Application, {Code: 154, Marked: true}: Fatal,
		{Code: 48, Switch: true}: Warning, {Code: 31, Switch: true}: Warning, {Code: 20034, Switch: true, Marked: true}: Fatal,
	} {
		if got := table.Class(kind); got != want {
			t.Errorf("%+v is of class %d, want %d", kind, got, want)
		}
	}
}

func TestAFloodHidesNoFatalXid(t *testing.T) {
	var messages []string
	for code := range 3 * maxEntries {
		messages = append(messages, fmt.Sprint(on3b, 1000+code, ", noise"))
	}
	l := ledgerOf(records(append(messages, on3b+"48, DBE")...))
	if len(l.Entries) != maxEntries+1 || l.Entries[maxEntries].Code != 48 {
		t.Errorf("%d entries, the last %+v", len(l.Entries), l.Entries[len(l.Entries)-1])
	}
}

func readFile(t *testing.T, l *Ledger, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kmsg")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := (&Log{}).Read(t.Context(), path, l, Table{}); err != nil {
		t.Fatal(err)
	}
	return summary(l)
}

func TestFiles(t *testing.T) {
	const record = "4,9,9000,-;" + on3b + "48"
	for name, content := range map[string]string{
		"no last newline":       record,
		"BOM and CRLF":          "\ufeff" + record + "\r\n",
		"BOM and no newline":    "\ufeff" + record,
		"continuation lines":    record + "\n SUBSYSTEM=pci\n 4,10,9001,-;" + on3b + "79",
		"across buffers":        strings.Repeat("x", maxRecord) + "\n" + strings.Repeat("x", maxRecord-10) + "\n" + record + "\n",
		"after an endless line": strings.Repeat("x", 4*maxRecord) + "4,1,1,-;" + on3b + "79\n" + record + "\n",
	} {
		if got := readFile(t, &Ledger{}, content); got != "0000:3b:00 48 x1" {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestEachEventCountsOnceAcrossARestart(t *testing.T) {
	log, l := records(on3b+"48, a", on3b+"48, b"), &Ledger{}
	readFile(t, l, log)
	l.Entries[0].Cleared = true
	saved, err := json.Marshal(l)
	restored := &Ledger{}
	if err = errors.Join(err, json.Unmarshal(saved, restored)); err != nil {
		t.Fatal(err)
	}
	if got := readFile(t, restored, log); got != "0000:3b:00 48 x2" || !restored.Entries[0].Cleared {
		t.Fatalf("read again: %s, %+v", got, restored.Entries[0])
	}
	readFile(t, restored, "4,7,5000000,-;"+on3b+"48, c\n")
	if e := restored.Entries[0]; e.Count != 3 || e.Cleared || e.Last != 5*time.Second || e.Text != "c" {
		t.Errorf("after a new event: %+v", e)
	}
}

func TestWhatIsNoLog(t *testing.T) {
	dir := t.TempDir()
	if err := errors.Join(unix.Mkfifo(dir+"/fifo", 0o600), os.WriteFile(dir+"/file", nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{dir, dir + "/fifo", dir + "/absent", os.DevNull} {
		if (&Log{}).Read(t.Context(), path, &Ledger{}, Table{}) == nil {
			t.Errorf("%s was taken for an empty log", path)
		}
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := (&Log{}).Read(ended, dir+"/file", &Ledger{}, Table{}); !errors.Is(err, context.Canceled) {
		t.Errorf("a read after the round's end gave %v", err)
	}
}

func FuzzLedger(f *testing.F) {
	for _, c := range forms {
		f.Add(records(c.messages...))
	}
	f.Fuzz(func(t *testing.T, log string) {
		l := ledgerOf(log)
		for _, e := range l.Entries {
			if e.Count < 1 || e.Last < 0 || e.Slot == "" || len(e.Text) > 160 || strings.ContainsFunc(e.Text+e.Slot, func(r rune) bool { return !unicode.IsPrint(r) }) {
				t.Fatalf("bad entry %+v", e)
			}
		}
		once, forged := summary(l), &Ledger{}
		for line := range strings.SplitSeq(log, "\n") {
			l.add(line, Table{})
			forged.add("12,1,1,-;"+line, Table{})
		}
		if twice := summary(l); twice != once || len(forged.Entries) > 0 {
			t.Fatalf("read once: %s; twice: %s; from user space: %s", once, twice, summary(forged))
		}
	})
}

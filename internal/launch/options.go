package launch

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"gpuhealthd/internal/text"
)

// The vLLM options that concern the node.
const (
	tensorParallel   = "--tensor-parallel-size"
	pipelineParallel = "--pipeline-parallel-size"
	prefillParallel  = "--prefill-context-parallel-size"
	dataParallel     = "--data-parallel-size"
	dataLocal        = "--data-parallel-size-local"
	dataRank         = "--data-parallel-rank"
	dataBackend      = "--data-parallel-backend"
	externalLB       = "--data-parallel-external-lb"
	nodeCount        = "--nnodes"
	nodeRank         = "--node-rank"
	executor         = "--distributed-executor-backend"
	deviceIDs        = "--device-ids"
	noCustomReduce   = "--disable-custom-all-reduce"
	memoryFraction   = "--gpu-memory-utilization"
	kvTransfer       = "--kv-transfer-config"
	kvOffloadSize    = "--kv-offloading-size"
	kvOffloadBackend = "--kv-offloading-backend"
	enforceEager     = "--enforce-eager"
	sleepMode        = "--enable-sleep-mode"
	cuMemAllocator   = "--enable-cumem-allocator"
)

// flag is one way to spell an option.
type flag struct {
	name  string
	alias string
	// stem is the shortest abbreviation that we accept. It is long enough that
	// no other vLLM flag (--device, say) is taken for an abbreviation of ours.
	stem     string
	isSwitch bool
}

var flags = []flag{
	{tensorParallel, "-tp", "--tens", false},
	{pipelineParallel, "-pp", "--pip", false},
	{prefillParallel, "-pcp", "--prefill-c", false},
	{dataParallel, "-dp", dataParallel, false},
	{dataLocal, "-dpl", "--data-parallel-size-", false},
	{dataRank, "-dpn", "--data-parallel-ra", false},
	{dataBackend, "-dpb", "--data-parallel-b", false},
	{externalLB, "-dpe", "--data-parallel-e", true},
	{nodeCount, "-n", "--nn", false},
	{nodeRank, "-r", "--node", false},
	{executor, "", "--distributed-e", false},
	{deviceIDs, "", "--device-i", false},
	{noCustomReduce, "", "--disable-cu", true},
	{memoryFraction, "--device-memory-utilization", "--gpu", false},
	{kvTransfer, "", "--kv-t", false},
	{kvOffloadSize, "", "--kv-offloading-s", false},
	{kvOffloadBackend, "", "--kv-offloading-b", false},
	{enforceEager, "", "--enforce-e", true},
	{sleepMode, "", "--enable-sl", true},
	{cuMemAllocator, "", "--enable-cum", true},
}

// lookup finds the flag that a word such as "--no_enforce_eager" means.
func lookup(word string) (f flag, negated, ok bool) {
	if strings.HasPrefix(word, "--") {
		word = strings.ReplaceAll(word, "_", "-")
	}
	if rest, found := strings.CutPrefix(word, "--no-"); found {
		word, negated = "--"+rest, true
	}
	for _, f := range flags {
		if word != "" && word == f.alias || strings.HasPrefix(word, f.stem) && strings.HasPrefix(f.name, word) {
			return f, negated, f.isSwitch || !negated
		}
	}
	return flag{}, false, false
}

// setting is an option's final value: a string, a bool or an object.
type setting struct {
	value any
	where string // the flag and its place, for messages
}

// options holds the settings by long name.
type options map[string]setting

// optionReader follows vLLM's FlexibleArgumentParser.
type optionReader struct {
	opts   options
	dotted object // the keys given as --kv-transfer-config.KEY
}

func (l *Launch) readOptions(args []string) (options, error) {
	r := optionReader{opts: options{}}
	if i := slices.Index(args, "--config"); i >= 0 {
		if !isValue(args[i+1:]) {
			return nil, errors.New("vLLM's --config has no file after it; name a YAML file")
		}
		if slices.Contains(args[i+1:], "--config") {
			return nil, errors.New("vLLM's --config is given twice; vLLM takes one file")
		}
		if err := r.readConfig(l.describe("vLLM's --config", args[i+1]), l.abs(args[i+1])); err != nil {
			return nil, err
		}
	} else if slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--config=") }) {
		l.note("vLLM ignores --config=FILE, so the file is not in this plan; write --config FILE")
	}
	if err := r.readArgs(args); err != nil {
		return nil, err
	}
	if r.dotted != nil {
		if _, ok := r.opts[kvTransfer]; ok {
			l.note("vLLM drops the JSON of %s when dotted keys are given too; use one form", kvTransfer)
		}
		r.opts[kvTransfer] = setting{r.dotted, "vLLM's " + kvTransfer}
	}
	return r.opts, nil
}

var (
	negativeNumber = text.Pattern(`^-[\d.]+$`)
	dottedFlag     = text.Pattern(`^--?[A-Za-z][\w-]*\.\S*$`)
	gluedNumber    = text.Pattern(`^(-[nr])(\d+)$`)
)

// isValue says whether argparse would take args[0] as a value, not as a flag.
func isValue(args []string) bool {
	if len(args) == 0 {
		return false
	}
	name, _, _ := strings.Cut(args[0], "=")
	return !strings.HasPrefix(name, "-") || strings.Contains(name, " ") || negativeNumber().MatchString(args[0])
}

// readArgs picks our flags out. It need not know the others: argparse never
// gives a flag a separate value that looks like a flag, unless the flag is dotted.
func (r *optionReader) readArgs(args []string) error {
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		word, value, attached := strings.Cut(args[i], "=")
		if m := gluedNumber().FindStringSubmatch(args[i]); m != nil {
			word, value, attached = m[1], m[2], true
		}
		if dottedFlag().MatchString(word) {
			if !attached {
				if i++; i == len(args) {
					return errors.New("vLLM's last argument is a dotted key without a value; add the value")
				}
				value = args[i]
			}
			r.setDotted(word, value)
			continue
		}
		f, negated, ok := lookup(word)
		if !ok {
			continue
		}
		where := "vLLM's " + f.name
		switch {
		case f.isSwitch && attached:
			return fmt.Errorf("%s takes no value; give it alone, or as --no-%s", where, f.name[2:])
		case f.isSwitch:
			r.opts[f.name] = setting{!negated, where}
		case attached:
			r.opts[f.name] = setting{value, where}
		case isValue(args[i+1:]):
			i++
			r.opts[f.name] = setting{args[i], where}
		default:
			return fmt.Errorf("%s has no value after it; add one", where)
		}
	}
	return nil
}

// readConfig reads a --config file, whose keys are flags without their dashes.
func (r *optionReader) readConfig(what, path string) error {
	entries, err := readYAML(path)
	switch {
	case err != nil:
		return fmt.Errorf("%s %w", what, err)
	case !strings.HasSuffix(path, ".yaml") && !strings.HasSuffix(path, ".yml"):
		return fmt.Errorf("%s must end in .yaml or .yml; rename it", what)
	case len(entries) == 0:
		return fmt.Errorf("%s is empty; fill it in or drop --config", what)
	}
	for _, e := range entries {
		if list, ok := e.value.([]any); ok && len(list) == 1 {
			e.value = list[0]
		} else if ok && len(list) == 0 || e.value == nil {
			continue
		}
		if dottedFlag().MatchString("--" + e.key) {
			r.setDotted("--"+e.key, e.value)
			continue
		}
		f, negated, ok := lookup("--" + e.key)
		if !ok {
			continue
		}
		where := fmt.Sprintf("%s in %s, line %d,", f.name[2:], what, e.line)
		on, isBool := e.value.(bool)
		switch {
		case f.isSwitch && !isBool:
			return fmt.Errorf("%s must be true or false", where)
		case f.isSwitch:
			r.opts[f.name] = setting{on && !negated, where}
		case e.value != false: // vLLM leaves a false key out
			r.opts[f.name] = setting{e.value, where}
		}
	}
	return nil
}

// setDotted takes "--kv-transfer-config.a.b VALUE"; a final "+" appends to a list.
func (r *optionReader) setDotted(word string, value any) {
	word, appends := strings.CutSuffix(word, "+")
	keys := strings.Split(word, ".")
	if f, _, ok := lookup(keys[0]); !ok || f.name != kvTransfer || len(keys) > maxYAMLDepth {
		return
	}
	if s, ok := value.(string); ok {
		var parsed any
		if appends {
			var list []any
			for _, word := range words(s) {
				list = append(list, word)
			}
			value = list
		} else if json.Unmarshal([]byte(s), &parsed) == nil {
			value = parsed
		}
	}
	for _, key := range slices.Backward(keys[1:]) {
		value = object{key: value}
	}
	r.dotted, _ = merge(r.dotted, value).(object)
}

// merge joins objects by key and lists end to end; otherwise update wins.
func merge(old, update any) any {
	switch update := update.(type) {
	case object:
		if old, _ := old.(object); old != nil {
			for key, value := range update {
				old[key] = merge(old[key], value)
			}
			return old
		}
	case []any:
		if old, ok := old.([]any); ok {
			return append(old, update...)
		}
	}
	return update
}

func (o options) on(name string) bool { return o[name].value == true }

// given says whether an option has a value; vLLM reads "None" as having none.
func (o options) given(name string) bool {
	value := o[name].value
	return value != nil && value != "None" && value != ""
}

// maxRanks is beyond any cluster, and keeps products of sizes within an int.
const maxRanks = 1 << 15

// number reads a whole number that is at least least.
func (o options) number(name string, least, fallback int) (int, error) {
	s, ok := o[name]
	if !ok {
		return fallback, nil
	}
	n, err := strconv.Atoi(strings.TrimSpace(asText(s.value)))
	if err != nil || n < least || n > maxRanks {
		return 0, fmt.Errorf("%s must be a whole number from %d to %d", s.where, least, maxRanks)
	}
	return n, nil
}

func (o options) fraction(name string) (float64, error) {
	s, ok := o[name]
	if !ok {
		return 0, nil
	}
	if f, err := strconv.ParseFloat(strings.TrimSpace(asText(s.value)), 64); err == nil && f > 0 && f <= 1 {
		return f, nil
	}
	return 0, fmt.Errorf("%s must be a number above 0 and at most 1, such as 0.9", s.where)
}

package launch

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"go.yaml.in/yaml/v4"

	"gpuhealthd/internal/text"
)

const (
	maxFileSize  = 1 << 20
	maxYAMLNodes = 200_000 // counted with aliases expanded
	maxYAMLDepth = 100
)

// resolve makes path absolute, as seen from dir or else our own directory.
func resolve(dir, path string) string {
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}

func (l *Launch) abs(path string) string { return resolve(l.dir, path) }

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

var configName = text.Pattern(`^[\w./ +~-]*\.(ya?ml|json|env)$`)

// describe names a file for a message. What neither exists nor looks like a
// file name may be a misplaced secret, and is left out.
func (l *Launch) describe(source, path string) string {
	if _, err := os.Lstat(l.abs(path)); path == "" || err != nil && !configName().MatchString(path) {
		return "the file given by " + source
	}
	return source + " " + quotePath(path)
}

func quotePath(path string) string {
	const limit = 160
	if len(path) > limit {
		path = "..." + path[len(path)-limit:]
	}
	return fmt.Sprintf("%q", path)
}

// readHead returns up to limit bytes of a regular file. Its errors, like all
// in this file, continue a sentence that starts with the file's description.
func readHead(path string, limit int64) ([]byte, error) {
	// Opening a device can have effects, and reading a pipe would leave
	// nothing in it for the server.
	info, err := os.Stat(path)
	if err != nil {
		return nil, unreadable(err)
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("is a directory, pipe or device; name a regular file")
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, unreadable(err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, limit))
	if err != nil {
		return nil, unreadable(err)
	}
	return data, nil
}

func unreadable(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("cannot be read: %w; check its path and permissions", err)
}

// readFile returns a small text file without its byte order mark.
func readFile(path string) ([]byte, error) {
	data, err := readHead(path, maxFileSize+1)
	if len(data) > maxFileSize {
		return nil, errors.New("is larger than 1 MiB; check that it is the right file")
	}
	return bytes.TrimPrefix(data, []byte("\ufeff")), err
}

// object is a JSON object or a YAML mapping.
type object = map[string]any

// pythonFloats are the words that Python's JSON allows and Go's does not.
var pythonFloats = text.Pattern(`-?\bInfinity\b|\bNaN\b`)

// parseObject parses a JSON object. The parser's own errors quote the input,
// so only their position is kept.
func parseObject(data []byte) (object, error) {
	var obj object
	err := json.Unmarshal(data, &obj)
	if err == nil || json.Unmarshal(pythonFloats().ReplaceAll(data, []byte("0")), &obj) == nil {
		return obj, nil
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("is not valid JSON at byte %d; check its quotes, commas and braces", syntax.Offset)
	}
	return nil, errors.New(`is not a JSON object; write it as {"key": "value"}`)
}

// entry is a top-level key of a YAML file. Its value is nil, a bool, a string
// (numbers too), a []any or an object.
type entry struct {
	key   string
	value any
	line  int
}

// readYAML returns a file's keys in order; of two alike, the later one counts.
func readYAML(path string) ([]entry, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	var doc, second yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
		return nil, nil
	} else if err != nil {
		return nil, invalidYAML(err)
	}
	if err := decoder.Decode(&second); err == nil {
		return nil, errors.New("holds several YAML documents; keep one")
	} else if !errors.Is(err, io.EOF) {
		return nil, invalidYAML(err)
	}
	if len(doc.Content) != 1 || doc.Content[0].Kind != yaml.MappingNode {
		return nil, errors.New(`is not a YAML mapping; write one "key: value" on each line`)
	}
	var w yamlWalker
	entries := w.entries(doc.Content[0], 0)
	if w.nodes > maxYAMLNodes {
		return nil, errors.New("is nested too deeply or expands to too many values; simplify its aliases")
	}
	return entries, nil
}

// invalidYAML keeps only the position of a parser's error, which can quote the input.
func invalidYAML(err error) error {
	if load, ok := errors.AsType[*yaml.LoadError](err); ok && load.Mark.Line > 0 {
		return fmt.Errorf("is not valid YAML at line %d; check the indentation, quotes and brackets there", load.Mark.Line)
	}
	return errors.New("is not valid YAML; check that it is UTF-8 text")
}

// yamlWalker gives nodes the meaning that PyYAML does, which differs from the
// library's: keys may repeat, and yes, no, on and off are booleans.
type yamlWalker struct{ nodes int }

func (w *yamlWalker) exhausted(depth int) bool {
	if w.nodes++; depth > maxYAMLDepth {
		w.nodes += maxYAMLNodes
	}
	return w.nodes > maxYAMLNodes
}

func (w *yamlWalker) entries(node *yaml.Node, depth int) []entry {
	if w.exhausted(depth) {
		return nil
	}
	var merged, own []entry
	switch node.Kind {
	case yaml.AliasNode:
		return w.entries(node.Alias, depth+1)
	case yaml.SequenceNode: // <<: [*a, *b], where a beats b
		for _, item := range slices.Backward(node.Content) {
			merged = append(merged, w.entries(item, depth+1)...)
		}
	case yaml.MappingNode:
		for pair := range slices.Chunk(node.Content, 2) {
			if key, value := pair[0], pair[1]; key.Value == "<<" {
				merged = append(merged, w.entries(value, depth+1)...)
			} else {
				own = append(own, entry{key.Value, w.value(value, depth+1), key.Line})
			}
		}
	}
	return append(merged, own...)
}

func (w *yamlWalker) value(node *yaml.Node, depth int) any {
	if w.exhausted(depth) {
		return nil
	}
	switch node.Kind {
	case yaml.AliasNode:
		return w.value(node.Alias, depth+1)
	case yaml.MappingNode:
		return toObject(w.entries(node, depth))
	case yaml.SequenceNode:
		var items []any
		for _, item := range node.Content {
			items = append(items, w.value(item, depth+1))
		}
		return items
	}
	if node.Style == 0 && len(node.Value) <= len("false") {
		switch strings.ToLower(node.Value) {
		case "true", "yes", "on":
			return true
		case "false", "no", "off":
			return false
		case "", "~", "null":
			return nil
		}
	}
	return node.Value
}

func toObject(entries []entry) object {
	obj := object{}
	for _, e := range entries {
		obj[e.key] = e.value
	}
	return obj
}

// asText is v if that is a string.
func asText(v any) string {
	s, _ := v.(string)
	return s
}

// words reads a list of strings, or one string with commas.
func words(v any) []string {
	items, ok := v.([]any)
	if !ok {
		items = []any{v}
	}
	var all []string
	for _, item := range items {
		for word := range strings.SplitSeq(asText(item), ",") {
			if word = strings.TrimSpace(word); word != "" {
				all = append(all, word)
			}
			if len(all) > maxWords {
				return all
			}
		}
	}
	return all
}

// maxWords is more than any real list of devices or back ends holds.
const maxWords = 1024

func truthy(v any) bool {
	return v == true || slices.Contains([]string{"1", "true", "yes", "on"}, strings.ToLower(asText(v)))
}

package launch

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gpuhealthd/internal/text"
)

// python is an interpreter and the flags that change where it finds packages.
type python struct {
	path       string
	ignoreEnv  bool // -E, -I
	noUserSite bool // -s, -I
	noSite     bool // -S
	safePath   bool // -P, -I
}

// readFlags reads the interpreter's own flags. It returns the module after -m,
// if there is one, and that module's arguments.
func (p *python) readFlags(args []string) (module string, rest []string) {
	for isOption(args) {
		var opts []option
		opts, args = cutOption(args, []string{"-m", "-c", "-W", "-X", "--check-hash-based-pycs"})
		for _, opt := range opts {
			switch opt.name {
			case "-m":
				return opt.value, args
			case "-c":
				return "", nil
			case "-I":
				p.ignoreEnv, p.noUserSite, p.safePath = true, true, true
			case "-E":
				p.ignoreEnv = true
			case "-s":
				p.noUserSite = true
			case "-S":
				p.noSite = true
			case "-P":
				p.safePath = true
			}
		}
	}
	return "", nil
}

var (
	// pip, uv and conda write this second line when the interpreter's path is
	// too long for a #! line or has spaces. uv's relocatable form finds the
	// interpreter beside the script.
	trampoline    = text.Pattern(`^'''exec' ("\$\(dirname .*\)"/)?(?:'([^']+)'|"([^"$]+)"|([^\s"'$]+))((?: -\w+)*) "\$0" "\$@"`)
	versionedName = text.Pattern(`^python3\.\d+t?$`)
	minorVersion  = text.Pattern(`^3\.\d+`)
)

// interpreter finds the Python that will run the server.
func (l *Launch) interpreter() (*python, error) {
	if l.python != nil {
		return l.python, nil
	}
	head, err := readHead(l.Executable, 8192)
	if err != nil {
		return nil, errors.New("the vllm executable cannot be read")
	}
	first, second, _ := strings.Cut(string(head), "\n")
	line, isScript := strings.CutPrefix(first, "#!")
	command := strings.Fields(line)
	if m := trampoline().FindStringSubmatch(second); m != nil {
		command = append([]string{m[2] + m[3] + m[4]}, strings.Fields(m[5])...)
		if m[1] != "" {
			command[0] = filepath.Join(filepath.Dir(realPath(l.Executable)), command[0])
		}
	} else if len(command) > 1 && filepath.Base(command[0]) == "env" {
		if command = command[1:]; command[0] == "-S" {
			command = command[1:]
		}
	}
	if !isScript || len(command) == 0 || !pythonName().MatchString(filepath.Base(command[0])) {
		return nil, errors.New("the vllm executable is a wrapper, not a Python script")
	}
	py := &python{path: l.lookPath(command[0])}
	if py.path == "" {
		return nil, errors.New("the Python that the vllm executable names does not exist")
	}
	py.readFlags(command[1:])
	return py, nil
}

func realPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

// importPath lists the directories that the server imports packages from, in
// Python's order.
func (l *Launch) importPath() ([]string, error) {
	py, err := l.interpreter()
	if err != nil {
		return nil, err
	}
	env := l.env
	if py.ignoreEnv {
		env = func(string) string { return "" }
	}
	if env("PYTHONHOME") != "" || py.noSite {
		return nil, errors.New("PYTHONHOME or python -S changes where packages are found")
	}
	var dirs []string
	if l.python != nil && !py.safePath && env("PYTHONSAFEPATH") == "" {
		dirs = append(dirs, l.abs("")) // python -m looks here first
	}
	for _, dir := range filepath.SplitList(env("PYTHONPATH")) {
		dirs = append(dirs, l.abs(dir))
	}
	userBase := ""
	if !py.noUserSite && env("PYTHONNOUSERSITE") == "" {
		userBase = l.env("PYTHONUSERBASE")
		if home := l.env("HOME"); userBase == "" && home != "" {
			userBase = filepath.Join(home, ".local")
		}
	}
	sites, err := siteDirs(py.path, userBase)
	for _, site := range sites {
		dirs = append(append(dirs, site), pthDirs(site)...)
	}
	return dirs, err
}

// siteDirs lists an interpreter's own package directories.
func siteDirs(interpreter, userBase string) ([]string, error) {
	binary := realPath(interpreter)
	prefix := filepath.Dir(filepath.Dir(binary))
	// A virtual environment is known by the path used, not by where it links to.
	venv := filepath.Dir(filepath.Dir(interpreter))
	config, isVenv := readVenvConfig(venv)
	if !isVenv {
		if head, _ := readHead(binary, 2); string(head) == "#!" {
			return nil, errors.New("the Python executable is a wrapper script, such as pyenv's")
		}
		venv = prefix
	}
	name := libName(venv, filepath.Base(binary), cmp.Or(config["version"], config["version_info"]))
	if name == "" {
		return nil, errors.New("the version of the Python executable cannot be told")
	}
	under := func(prefix string) []string {
		return []string{
			filepath.Join(prefix, "lib64", name, "site-packages"),
			filepath.Join(prefix, "lib", name, "site-packages"),
		}
	}

	var dirs []string
	if isVenv {
		dirs = under(venv)
		if !strings.EqualFold(config["include-system-site-packages"], "true") {
			return dirs, nil
		}
		if home := config["home"]; home != "" && prefix == realPath(venv) { // a copy, not a link
			prefix = filepath.Dir(realPath(home))
		}
	}
	if userBase != "" {
		dirs = append(dirs, filepath.Join(userBase, "lib", name, "site-packages"))
	}
	local := filepath.Join(prefix, "local")
	debian := []string{filepath.Join(local, "lib", name, "dist-packages"), filepath.Join(prefix, "lib/python3/dist-packages")}
	if slices.ContainsFunc(debian, isDir) {
		return append(dirs, debian...), nil
	}
	return slices.Concat(dirs, under(local), under(prefix)), nil // Red Hat's Python looks in /usr/local first
}

// libName is the interpreter's folder under lib, such as "python3.12".
func libName(prefix, binary, version string) string {
	if versionedName().MatchString(binary) {
		return binary
	}
	if minor := minorVersion().FindString(version); minor != "" {
		return "python" + minor
	}
	var names []string
	entries, _ := os.ReadDir(filepath.Join(prefix, "lib"))
	for _, e := range entries {
		if e.IsDir() && versionedName().MatchString(e.Name()) { // not conda's python3.1 link
			names = append(names, e.Name())
		}
	}
	if len(names) != 1 {
		return ""
	}
	return names[0]
}

func readVenvConfig(venv string) (map[string]string, bool) {
	data, err := readFile(filepath.Join(venv, "pyvenv.cfg"))
	config := map[string]string{}
	for line := range strings.Lines(string(data)) {
		key, value, _ := strings.Cut(line, "=")
		config[strings.ToLower(strings.TrimSpace(key))] = strings.TrimSpace(value)
	}
	return config, err == nil
}

// pthDirs lists the directories that a site's .pth files add.
func pthDirs(site string) []string {
	var dirs []string
	entries, _ := os.ReadDir(site)
	for _, e := range entries {
		if !strings.HasSuffix(e.Name(), ".pth") {
			continue
		}
		data, _ := readFile(filepath.Join(site, e.Name()))
		for line := range strings.Lines(string(data)) {
			if line = strings.TrimSpace(line); line != "" && isDir(resolve(site, line)) {
				dirs = append(dirs, resolve(site, line))
			}
		}
	}
	return dirs
}

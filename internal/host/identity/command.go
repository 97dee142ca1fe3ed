package identity

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/format/text"
)

// Command is a command line with the interpreter taken off.
type Command struct {
	// Program is the script, the module or the executable, without directories.
	Program string
	// Args follow the program. They may hold secrets and are never emitted.
	Args []string
	// Helper says that Python's multiprocessing started the process.
	Helper bool
}

var (
	python      = regexp.MustCompile(`^(python|pypy)[\d.]*t?$`)
	interpreter = regexp.MustCompile(`^((ba|da|z|k)?sh|node|perl|ruby|julia|Rscript|java)$`)
	script      = regexp.MustCompile(`^[^-].*\.(sh|m?js|pl|rb|jl|R|jar)$`)
)

// ParseCommand finds the program of a command line. It never takes a word that
// could be an option's value, since that may be a token.
func ParseCommand(argv []string, executable string) Command {
	if len(argv) == 1 && path.Base(argv[0]) != executable {
		argv = strings.Fields(argv[0]) // a rewritten title is one string
	}
	if len(argv) == 0 {
		return Command{}
	}
	c := Command{Program: programName(argv[0]), Args: argv[1:]}
	switch {
	case strings.HasPrefix(c.Program, rayPrefix): // The other words are the rest of a call.
		return Command{Program: c.Program}
	case python.MatchString(c.Program):
		return parsePython(c)
	case interpreter.MatchString(c.Program):
		for i, word := range c.Args {
			if word == "-c" || word == "-e" {
				break
			}
			if script.MatchString(word) && (i == 0 || !strings.HasPrefix(c.Args[i-1], "--")) {
				return Command{Program: programName(word), Args: c.Args[i+1:]}
			}
		}
	}
	return c
}

// programName drops credentials, directories, a login shell's dash, and what follows a name in a title.
func programName(word string) string {
	word = text.MaskSecrets(word) // first, since a password can hold any of the delimiters below
	if at := strings.IndexAny(word, ".("); at >= 0 && strings.HasPrefix(word, rayPrefix) {
		word = word[:at] // Ray titles an actor ray::Class.method(…) during each call, and ray::Class between calls.
	}
	word, _, _ = strings.Cut(word, " -")
	word, _, _ = strings.Cut(word, "=")
	if strings.Contains(word, "://") {
		return withoutQuery(word)
	}
	word = strings.Trim(word[strings.LastIndexByte(word, '/')+1:], "-:")
	return withoutQuery(word)
}

func withoutQuery(address string) string {
	address, _, _ = strings.Cut(address, "?")
	return address
}

const rayPrefix = "ray::"

// isIdleRayWorker reports whether the command is that of a Ray worker without an actor or a task.
func (c Command) isIdleRayWorker() bool {
	return strings.HasPrefix(c.Program, rayPrefix+"IDLE") || c.Program == "default_worker.py" || c.Program == "setup_worker.py"
}

func parsePython(c Command) Command {
	for i := 0; i < len(c.Args); i++ {
		word := c.Args[i]
		if !strings.HasPrefix(word, "-") {
			return Command{Program: programName(word), Args: c.Args[i+1:]}
		}
		if word == "-" || strings.HasPrefix(word, "--") {
			break
		}
		// Short options can be run together, and the first that takes a value takes the rest.
		at := strings.IndexAny(word, "cmWX")
		if at < 0 {
			continue
		}
		value := word[at+1:]
		if value == "" && i+1 < len(c.Args) {
			i++
			value = c.Args[i]
		}
		if strings.HasPrefix(value, "-") { // an option, whose own value follows
			break
		}
		switch word[at] {
		case 'm':
			return Command{Program: programName(value), Args: c.Args[i+1:]}
		case 'c':
			return Command{Program: c.Program, Helper: helperCode.MatchString(value)}
		}
	}
	return Command{Program: c.Program}
}

// Option returns the value of the first of these options that is given, as
// `--name value` or `--name=value`. Python's parsers take _ for -.
func (c Command) Option(names ...string) string {
	for _, name := range names {
		for i, word := range slices.Backward(c.Args) { // the last one wins
			given, value, joined := strings.Cut(word, "=")
			if strings.ReplaceAll(given, "_", "-") != name {
				continue
			}
			if joined {
				return value
			}
			if i+1 < len(c.Args) && !strings.HasPrefix(c.Args[i+1], "-") {
				return c.Args[i+1]
			}
		}
	}
	return ""
}

// helperCode is what multiprocessing runs with -c. Newer Pythons import sys before their fork server.
var helperCode = regexp.MustCompile(`^(import sys; )?from multiprocessing`)

package text

import (
	"regexp"
	"strings"
)

// maxCommand is the length, in bytes, after which the rest of a command line is left out.
const maxCommand = 8192

var (
	secretOption = regexp.MustCompile(`(?i)^--?` + secretName + `$`)
	secretSetter = regexp.MustCompile(`(?i)^(?:--?|\+*)` + secretName + `=`)
	// keysOption takes any number of values in vLLM.
	keysOption = regexp.MustCompile(`(?i)^--api[_-]keys?$`)
)

// MaskCommand returns the words of a command line as they are safe to show. It goes by the rules of MaskSecrets, and hides
// an option's whole value, whatever is in it. A word with a space is quoted, unless it is a title that stands for the whole line.
func MaskCommand(argv []string) (words []string) {
	for len(argv) > 0 && argv[len(argv)-1] == "" { // title writers pad with NULs
		argv = argv[:len(argv)-1]
	}
	option, length := "", 0
	for _, arg := range argv {
		var word string
		switch setter := secretSetter.FindString(arg); {
		case option != "" && !strings.HasPrefix(arg, "--"):
			word = Mask
		case setter != "":
			word = setter + Mask
		default:
			word = MaskSecrets(arg)
		}
		if secretOption.MatchString(arg) {
			option = arg
		} else if word != Mask || !keysOption.MatchString(option) {
			option = ""
		}
		word = Clean(strings.NewReplacer("\n", " ", "\t", " ").Replace(word))
		if len(argv) > 1 && (word == "" || strings.Contains(word, " ")) {
			word = "'" + word + "'"
		}
		if length+len(word) > maxCommand {
			return append(words, strings.ToValidUTF8(word[:max(maxCommand-length, 0)], "")+"…")
		}
		words, length = append(words, word), length+len(word)+1
	}
	return words
}

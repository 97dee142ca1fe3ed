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
	// secretSetting matches a word that the next one is the value of, as in `--opts wandb.key VALUE`. Prose has such words too.
	secretSetting = regexp.MustCompile(`(?i)^\+*` + secretName + `$`)
	// wordInLine matches a word of a title or of a shell's script.
	wordInLine = regexp.MustCompile(`"[^"]*"|'[^']*'|\S+`)
	// plainWords fit secretName, but alone are more often a subcommand or a value.
	plainWords = regexp.MustCompile(`(?i)^(?:key|pass|pwd|auth|sig)$`)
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
			word = maskSettings(MaskSecrets(arg))
		}
		if secretOption.MatchString(arg) || (word != Mask && isSetting(arg)) {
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

func isSetting(word string) bool {
	return !strings.HasPrefix(word, "-") && secretSetting.MatchString(word) && !plainWords.MatchString(word)
}

// maskSettings hides the values of settings in an argument that is a line of its own.
func maskSettings(line string) string {
	follows := false
	return wordInLine.ReplaceAllStringFunc(line, func(word string) string {
		if follows && !strings.HasPrefix(word, "--") {
			word = Mask
		}
		follows = isSetting(word)
		return word
	})
}

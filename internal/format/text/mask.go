package text

import (
	"regexp"
	"strings"
)

// Mask stands in place of a secret.
const Mask = "***"

const (
	schemePattern = `[A-Za-z][A-Za-z0-9+.-]*://`
	// secretName matches the names of options and variables that hold a secret. It looks at the end of
	// the name, so that max_tokens, tokenizer and password_file stay readable.
	secretName = `(?:[\w.-]*(?:token|secret|password|passwd|passphrase|credentials?|signature` +
		`|(?:api|access|secret|private|account)keys?)|(?:[\w.-]*[_.-])?(?:key|api[_-]keys|pass|pwd|auth|sig))`
	secretValue = `(?:"[^"]*"|'[^']*'|[^\s"]+)`
	// codeSetter matches what precedes a quoted secret in JSON, YAML or a program: 'name': , ['name'] = , ('name', and name = .
	codeSetter = `(?:["']` + secretName + `\\?["']\]?\s*[:=]|\(["']` + secretName + `\\?["']\s*,` +
		`|(?:^|[\s{(,;])` + secretName + `(?:\s*=|:))\s*`
)

var (
	scheme      = regexp.MustCompile(schemePattern)
	hostAndPort = regexp.MustCompile(`^(?:.*@)?(?:\[[^\]]*\]|[^:]*)(?::\d+)?$`)
	// revision matches what follows the @ of a versioned name, such as model@v2, where no host is meant.
	revision = regexp.MustCompile(`^(?:v?\d+(?:\.\d+){0,2}|main|latest|sha256:[0-9a-f]+|[0-9a-f]{40})$`)
	// quotedURLOrWord takes a quoted URL whole, since Go's errors quote URLs that have spaces in them.
	quotedURLOrWord = regexp.MustCompile(`"` + schemePattern + `(?:[^"\\]|\\.)*"|[^\s"]+`)
	// urlExcerpt matches the places where Go's errors repeat a piece of a malformed URL.
	urlExcerpt = regexp.MustCompile(`(invalid port|invalid URL escape|unsupported protocol scheme) "(?:[^"\\]|\\.)+"`)

	// furtherKeys matches the values after the first of an option that takes several, as vLLM's does.
	furtherKeys = regexp.MustCompile(`(?i)((?:^|[\s"'\[(])--api[_-]keys?[\s=]+\*\*\*)(?:[ \t]+(?:"[^"]*"|'[^']*'|[^\s"-][^\s"]*))+`)

	namedSecrets = []*regexp.Regexp{
		regexp.MustCompile(`(?i)((?:^|[^\w.?&-])` + secretName + `=)` + secretValue),
		regexp.MustCompile(`(?i)((?:^|[\s"'\[(])--?` + secretName + `\s+)(?:"[^"]*"|'[^']*'|[^\s"-][^\s"]*)`),
		regexp.MustCompile(`(?i)(` + codeSetter + `")(?:[^"\\]|\\.)+`),
		regexp.MustCompile(`(?i)(` + codeSetter + `')(?:[^'\\]|\\.)+`),
		regexp.MustCompile(`(?i)(` + codeSetter + `\\")[^"\\]+`),
		regexp.MustCompile(`(?i)(["']` + secretName + `["']\]?\s*[:=]\s*|[{,]\s*` + secretName + `:\s+)[^\s"'\\,;{}\[\]]+`),
		regexp.MustCompile(`(?i)(\b(?:authorization|x-api-key|api-key)\s*[:=]\s*(?:(?:bearer|basic|token)\s+)?)[^\s"']+`),
		regexp.MustCompile(`(?i)((?:^|[^\w.?&/@-])` + secretName + `:)[^\s":/\])][^\s"\])]*`),
		regexp.MustCompile(`(\bBearer\s+)[\w.~+/=-]{8,}`),
		regexp.MustCompile(`(?i)(&` + secretName + `=)[^\s"&]+`),
	}
	// knownTokens matches the tokens of Hugging Face, OpenAI and the like, NVIDIA, GitHub, GitLab, Grafana,
	// Slack, Weights & Biases, AWS and Google, and JSON web tokens.
	knownTokens = regexp.MustCompile(`(^|[^A-Za-z0-9])(?:hf_[A-Za-z0-9]{20,}|sk-(?:proj|ant|svcacct|admin|or)-[\w-]{16,}` +
		`|sk-[A-Za-z0-9]{16,}` +
		`|(?:nvapi-|gh[pousr]_|github_pat_|glpat-|glsa_|glc_|xox[abprs]-|wandb_v1_)[\w=-]{16,}|A[KS]IA[0-9A-Z]{16}|AIza[\w-]{30,}` +
		`|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)`)
)

// MaskSecrets hides the credentials in any text, such as an error, a process title or a model's name:
// those in URLs, the values of options and variables that are named like secrets, and well-known tokens.
// Of a URL, which may be malformed or lack a scheme, it hides the user, the password, the query's values and the fragment.
// Where it is unclear how far a password goes, more is hidden.
func MaskSecrets(s string) string {
	masked := s
	if strings.ContainsAny(s, "@?#") {
		masked = quotedURLOrWord.ReplaceAllStringFunc(s, maskWord)
	}
	if masked != s {
		masked = urlExcerpt.ReplaceAllString(masked, `$1 "`+Mask+`"`)
	}
	if strings.ContainsAny(s, "=: \t\n") {
		for _, pattern := range namedSecrets {
			masked = pattern.ReplaceAllString(masked, "${1}"+Mask)
		}
		masked = furtherKeys.ReplaceAllString(masked, "${1} "+Mask)
	}
	return knownTokens.ReplaceAllString(masked, "${1}"+Mask)
}

// maskWord masks one word as an address, and keeps the punctuation around it.
func maskWord(word string) string {
	if strings.HasPrefix(word, `"`) {
		return `"` + maskAddress(word[1:len(word)-1], true) + `"`
	}
	address := strings.TrimLeft(word, "'`([<")
	before := word[:len(word)-len(address)]
	address = strings.TrimRight(address, "'`)]>,.:;")
	return before + maskAddress(address, false) + word[len(before)+len(address):]
}

// maskAddress masks what may be a URL. Unless it surely is one, an @ in its path is taken for a revision, as in org/model@main.
func maskAddress(address string, surelyURL bool) string {
	var prefix string
	if at := scheme.FindStringIndex(address); at != nil && !strings.ContainsAny(address[:at[0]], "@?#") {
		prefix, address = address[:at[1]], address[at[1]:]
		surelyURL = surelyURL || strings.Contains(strings.ToLower(prefix), "http")
	}
	if end := userinfoEnd(address, surelyURL, prefix != ""); end > 0 {
		prefix, address = prefix+Mask, address[end:]
	}
	address, fragment, hasFragment := strings.Cut(address, "#")
	address, query, hasQuery := strings.Cut(address, "?")
	if hasQuery {
		address += "?" + maskQuery(query)
	}
	if fragment != "" && (surelyURL || hasQuery || prefix != "" || strings.Contains(fragment, "=")) {
		fragment = Mask
	}
	if hasFragment {
		address += "#" + fragment
	}
	return prefix + address
}

// userinfoEnd returns the position of the @ that ends the credentials of an address without its scheme, or -1.
func userinfoEnd(address string, surelyURL, hasScheme bool) int {
	authority, beforeQuery := cutAtAny(address, "/?#"), cutAtAny(address, "?#")
	var end int
	switch {
	case !hostAndPort.MatchString(authority):
		// What follows the colon is no port, so it is a password with a delimiter in it.
		end = strings.LastIndexByte(address, '@')
		if inPath := strings.LastIndexByte(beforeQuery, '@'); inPath >= 0 {
			end = inPath
		}
	case surelyURL || strings.ContainsAny(authority, ":@"):
		end = strings.LastIndexByte(beforeQuery, '@')
	default:
		return -1
	}
	if end >= 0 && !surelyURL && revision.MatchString(address[end+1:]) {
		if earlier := strings.LastIndexByte(address[:end], '@'); earlier >= 0 || !hasScheme || end > len(authority) {
			return earlier
		}
	}
	return end
}

func cutAtAny(s, delimiters string) string {
	if at := strings.IndexAny(s, delimiters); at >= 0 {
		return s[:at]
	}
	return s
}

func maskQuery(query string) string {
	pairs := strings.Split(query, "&")
	for i, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		if strings.Trim(value, "=") != "" {
			pairs[i] = name + "=" + Mask
		} else if pair != "" { // a bare token, which may end in base64's padding
			pairs[i] = Mask
		}
	}
	return strings.Join(pairs, "&")
}

// yamlExcerpt matches the places where a YAML parser's errors repeat a value, or what it has taken for a key or an anchor.
var yamlExcerpt = regexp.MustCompile("(?s)(!!\\w+ `).*?(` (?:into|as) )" +
	"|(field ).*?( (?:not found|already set) )|(anchor ').*?(' )|(key \").*?(\" )")

// MaskYAMLExcerpts hides the pieces of a file in the error of parsing it. A malformed file can have its secret in any of them.
func MaskYAMLExcerpts(s string) string {
	return yamlExcerpt.ReplaceAllString(s, "${1}${3}${5}${7}"+Mask+"${2}${4}${6}${8}")
}

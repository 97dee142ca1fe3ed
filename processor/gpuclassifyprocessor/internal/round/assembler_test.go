package round

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// The letters name fields from both ends of the numbering.
var letters = map[rune]gpu.Field{'a': gpu.Utilization, 'b': gpu.SM, 'c': gpu.StatusFailed, 'x': LastXid}

// play runs a script of parts, written as "MILLISECONDS:FIELDS", and of "|" for the end of a batch. A capital
// letter is a staleness marker. It returns the accepted rounds in the same form, with "+" on those that come again.
func play(script string, accepts func(at, last time.Time) bool) string {
	origin := time.Unix(1e9, 0)
	var a Assembler
	var accepted []string
	var last time.Time
	judge := func(r *Round) bool {
		if !r.Accepted && !accepts(r.At, last) {
			return false
		}
		last = r.At
		text := fmt.Sprint(r.At.Sub(origin).Milliseconds(), ":")
		for _, letter := range "abc" {
			if r.Values.Get(letters[letter]).OK {
				text += string(letter)
			}
		}
		if r.LastXid.OK {
			text += "x"
		}
		if r.Accepted {
			text += "+"
		}
		accepted = append(accepted, text)
		return true
	}
	for word := range strings.FieldsSeq(script + " |") {
		if word == "|" {
			a.EndBatch(judge)
			continue
		}
		number, names, _ := strings.Cut(word, ":")
		milliseconds, _ := strconv.Atoi(number)
		var fields gpu.FieldSet
		for _, letter := range strings.ToLower(names) {
			fields.Add(letters[letter])
		}
		r, _ := a.RoundFor(origin.Add(time.Duration(milliseconds)*time.Millisecond), &fields, judge)
		for _, letter := range names {
			if f, hasValue := letters[letter]; hasValue {
				r.Set(f, opt.Some(1), false)
			}
		}
	}
	return strings.Join(accepted, " ")
}

func TestAssembly(t *testing.T) {
	for name, row := range map[string]struct{ script, want string }{
		"whole":                         {"0:abcx | 200:abcx", "0:abcx 200:abcx"},
		"merged":                        {"0:ab 200:ab 400:ab", "0:ab 200:ab 400:ab"},
		"cut":                           {"0:abx | 200:a | 200:b | 200:x 400:a | 400:bx", "0:abx 200:abx 400:abx"},
		"the first round cut":           {"0:a | 0:b | 200:a | 200:b", "0:a 0:ab+ 200:ab"},
		"a field appears after a cut":   {"0:a | 200:a | 200:b", "0:a 200:a 200:ab+"},
		"a field appears before a cut":  {"0:a | 200:a | 400:b | 400:a", "0:a 200:a 400:ab"},
		"a field ends with a marker":    {"0:ab | 200:aB", "0:ab 200:a"},
		"a field ends without a marker": {"0:ab | 200:a | 400:a | 600:a", "0:ab 200:a 400:a 600:a"},
		"timestamps a little apart":     {"0:a 30:b | 10000:a | 10030:b", "30:ab 10030:ab"},
		"sent twice":                    {"0:ab | 0:ab | 200:ab | 0:ab", "0:ab 200:ab"},
		"an old round inside a cut":     {"0:ab | 200:ab | 400:a | 0:ab | 400:b", "0:ab 200:ab 400:ab"},
		"a late round inside a cut":     {"0:ab | 400:a | 200:ab | 400:b", "0:ab 200:ab 400:ab"},
	} {
		assert.Equal(t, row.want, play(row.script, time.Time.After), name)
	}
}

func TestARefusedRoundDisturbsNothing(t *testing.T) {
	notFarAhead := func(at, last time.Time) bool { return last.IsZero() || at.Sub(last) < time.Hour }
	assert.Equal(t, "0:ab 400:ab 600:ab", play("0:ab | 86400200:ab | 400:a | 400:b | 600:ab", notFarAhead))
}

func TestTheWholeGPUsRowReplacesAPods(t *testing.T) {
	var r Round
	for i, provisional := range []bool{true, true, false, true, false} {
		r.Set(gpu.Power, opt.Some(float64(i)), provisional)
	}
	assert.Equal(t, opt.Some(2), r.Values.Get(gpu.Power))
}

package main

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"github.com/prometheus/common/model"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// typedValue takes a number as people type it, and refuses what only Go would read as one, such as 2_50 or 0x10.
type typedValue struct {
	pflag.Value
	// respell returns the text as the flag's own parser reads it, or "".
	respell func(string) string
	// advice follows the flag and its value in an error.
	advice string
}

func (v typedValue) Set(text string) error {
	spelt := v.respell(strings.TrimSpace(text))
	if spelt == "" || v.Value.Set(spelt) != nil {
		return errors.New(v.advice)
	}
	return nil
}

// readNumbersAsTyped applies typedValue to the flags of a command and of those below it.
func readNumbersAsTyped(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		switch kind := flag.Value.Type(); {
		case kind == "float64" && flag.Name == "price":
			flag.Value = typedValue{flag.Value, respellMoney, "is no price; give the money per GPU-hour without thousands separators, such as 2.50"}
		case kind == "float64":
			flag.Value = typedValue{flag.Value, respellDecimal, "is no plain number; write it as 2 or 0.5"}
		case kind == "int":
			flag.Value = typedValue{flag.Value, respellWhole, "is no whole number; write it with digits alone, such as 30"}
		case kind == "uintSlice":
			flag.Value = typedValue{flag.Value, respellList, "is no list of whole numbers; write it as 4101 or 4101,4102"}
		case kind == "duration":
			if flag.DefValue == "0s" {
				flag.DefValue = "0" // The help then leaves it out.
			}
			flag.Value = typedValue{flag.Value, respellDuration, "is no length of time; give it a unit, such as 100ms, 30s, 5m or 2h"}
		}
	})
	for _, below := range cmd.Commands() {
		readNumbersAsTyped(below)
	}
}

var (
	decimal = regexp.MustCompile(`^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$`)
	// thousands can be a number above 1,000 or one with three decimals.
	thousands = regexp.MustCompile(`^[-+]?[1-9]\d{0,2},\d{3}$`)
	whole     = regexp.MustCompile(`^([-+]?)0*(\d+)$`)
	currency  = regexp.MustCompile(`(?i)^(usd|eur|gbp|chf)|(usd|eur|gbp|chf)?(/h|/hr|/hour)?$`)
)

func respellDecimal(text string) string {
	if !decimal.MatchString(text) || thousands.MatchString(text) {
		return ""
	}
	return strings.Replace(text, ",", ".", 1)
}

func respellMoney(text string) string {
	isSign := func(r rune) bool { return unicode.Is(unicode.Sc, r) || unicode.IsSpace(r) }
	return respellDecimal(strings.TrimFunc(currency.ReplaceAllString(text, ""), isSign))
}

// respellWhole drops leading zeros, which would make the number octal.
func respellWhole(text string) string {
	if !whole.MatchString(text) {
		return ""
	}
	return whole.ReplaceAllString(text, "$1$2")
}

func respellList(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }), ",")
}

var timeUnits = strings.NewReplacer(" ", "", ",", ".", "min", "m", "sec", "s")

func respellDuration(text string) string {
	text = timeUnits.Replace(strings.ToLower(text))
	if length, err := model.ParseDuration(text); err == nil { // It knows days and weeks.
		return fmt.Sprintf("%dns", int64(length))
	}
	return text
}

// inPlainWords rewrites the error of a typedValue.
func inPlainWords(err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		if _, typed := invalid.GetFlag().Value.(typedValue); typed {
			return fmt.Errorf("--%s %q %w", invalid.GetFlag().Name, invalid.GetValue(), invalid.Unwrap())
		}
	}
	return err
}
